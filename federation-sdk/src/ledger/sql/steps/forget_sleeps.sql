DELETE FROM federation.waits WHERE (batch_id, id, name) = ($1, $2, $3) AND sleep <> repeat('0', 32)::uuid
