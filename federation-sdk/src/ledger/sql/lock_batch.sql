SELECT cancelled_at IS NULL FROM federation.batches WHERE id = $1 FOR NO KEY UPDATE
