SELECT name FROM federation.batches WHERE id = $1
