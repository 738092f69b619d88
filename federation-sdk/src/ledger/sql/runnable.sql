SELECT federation.runnable($1)
