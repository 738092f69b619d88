-- This ledger's id, and whether it once had a batch named $1 that was forgotten.
SELECT id, EXISTS (SELECT FROM federation.forgotten_batches WHERE name = $1) AS is_batch_forgotten FROM federation.ledger
