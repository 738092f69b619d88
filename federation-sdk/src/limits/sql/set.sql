-- Sets the parts that rule $2 has, and returns the whole rule of limit $1.
INSERT INTO federation.limits AS known VALUES ($1, jsonb_strip_nulls($2::text::jsonb))
ON CONFLICT (name) DO UPDATE
SET rule = known.rule || excluded.rule || jsonb_build_object('per_key', greatest(known.rule->'per_key', excluded.rule->'per_key'))
RETURNING rule::text
