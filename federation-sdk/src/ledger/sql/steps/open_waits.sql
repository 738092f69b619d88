-- What job $2 of batch $1 has begun to wait for, and has not had.
SELECT name, sleep <> repeat('0', 32)::uuid AS is_sleep, began_at AS since, ends_at AS until FROM federation.waits
WHERE (batch_id, id) = ($1, $2) AND began_at IS NOT NULL AND signal IS NULL AND NOT has_timed_out ORDER BY began_at, name
