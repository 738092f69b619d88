SELECT federation.signal($1, $2, $3::text::jsonb, $4)
