-- The checkpoint of job $2 for the payload $3: in its row if it is in batch $1, or else in the plain jobs' table.
SELECT checkpoint FROM federation.jobs WHERE (batch_id, id) = ($1, $2) AND checkpoint_of = $3 AND checkpoint IS NOT NULL
UNION ALL
SELECT value FROM federation.checkpoints WHERE $1::bigint IS NULL AND id = $2 AND payload = $3
