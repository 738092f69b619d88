-- What the ledger knows of a message that could claim no row: job $2 of the batch named $1, with
-- the body $3, sent at $4.
SELECT j.state, j.epoch,
       (SELECT body = $3 FROM federation.job_bodies WHERE (batch_id, id) = (j.batch_id, $2)) IS TRUE AS is_same_body,
       EXISTS (SELECT FROM federation.forgotten_batches WHERE name = $1 AND forgotten_at >= coalesce($4, forgotten_at)) AS is_forgotten
FROM (SELECT) AS asked LEFT JOIN LATERAL (
    SELECT * FROM federation.jobs WHERE batch_id = (SELECT id FROM federation.batches WHERE name = $1) AND id = $2 LIMIT 1
) AS j ON true
