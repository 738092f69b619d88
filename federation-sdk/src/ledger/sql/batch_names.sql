SELECT name, created_at FROM federation.batches WHERE id <> 0 ORDER BY id
