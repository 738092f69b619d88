-- The next ids of batch $1 after $2.
SELECT id FROM federation.jobs WHERE batch_id = $1 AND id > $2 ORDER BY id LIMIT 10000
