SELECT federation.cancel($1, $2)
