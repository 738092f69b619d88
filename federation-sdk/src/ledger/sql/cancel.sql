-- Cancels job $1 of the batch named $2, in the name of $3.
SELECT federation.cancel($1, $2) FROM set_config('federation.actor', $3, true)
