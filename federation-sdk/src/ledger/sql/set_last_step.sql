UPDATE federation.batches SET last_step = $2 WHERE id = $1
