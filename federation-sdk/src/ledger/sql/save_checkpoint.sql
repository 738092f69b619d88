-- Saves a checkpoint in the row, if the run $5 still has it, and the ledger still has its witness, job $7 in epoch $8.
UPDATE federation.jobs SET checkpoint_of = $3, checkpoint = $4
WHERE (batch_id, id) = ($1, $2) AND CASE state WHEN 'running' THEN run = $5 WHEN 'queued' THEN epoch = $6 END
  AND ($7::uuid IS NULL OR EXISTS (SELECT FROM federation.jobs WHERE (batch_id, id) = ($1, $7) AND payload_epoch >= $8))
RETURNING true
