-- Shows that the ticket of job $2 in the batch named $1, in epoch $3, is not lost.
UPDATE federation.jobs SET sent_at = now()
WHERE batch_id = (SELECT id FROM federation.batches WHERE name = $1) AND id = $2 AND epoch = $3
