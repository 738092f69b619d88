WITH forgotten AS (DELETE FROM federation.pilot_records WHERE batch_id = $1)
UPDATE federation.batches SET pilot_rest = NULL WHERE id = $1
