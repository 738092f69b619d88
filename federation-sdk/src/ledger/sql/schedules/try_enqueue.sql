SELECT federation.enqueue($1, $2::jsonb)
