-- The rule and the state of limit $1 for key $2. Where no rule is set, the caller's own gives the key $3.
SELECT date_part('epoch', clock_timestamp()) AS now, rule::text, wanted.key, state, version
FROM (
    SELECT rule, CASE WHEN rule IS NULL THEN $3 WHEN (rule->'per_key')::boolean THEN $2 ELSE '' END AS key
    FROM (SELECT) AS one LEFT JOIN federation.limits ON name = $1
) AS wanted LEFT JOIN federation.limit_states s ON (s.name, s.key) = ($1, wanted.key)
