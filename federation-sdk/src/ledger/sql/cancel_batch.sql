UPDATE federation.batches SET cancelled_at = coalesce(cancelled_at, now()), paused = NULL WHERE id = $1
