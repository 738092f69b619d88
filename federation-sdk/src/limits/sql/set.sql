-- Sets the parts that rule $2 has, with $3 removes the others, and returns the whole rule of limit $1.
INSERT INTO federation.limits AS known VALUES ($1, jsonb_strip_nulls($2::text::jsonb))
ON CONFLICT (name) DO UPDATE
SET rule = CASE WHEN $3 THEN excluded.rule ELSE known.rule || excluded.rule || jsonb_build_object('per_key', greatest(known.rule->'per_key', excluded.rule->'per_key')) END
RETURNING rule::text
