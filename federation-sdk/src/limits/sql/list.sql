-- The limits that are set or in use. With $1, only those that were visited just now.
SELECT date_part('epoch', now()) AS now, name, nullif(key, '') AS key, rule::text, state
FROM (
    SELECT * FROM federation.limit_states WHERE expires_at > now() AND (NOT $1 OR written_at > now() - interval '5 s')
) AS used LEFT JOIN federation.limits USING (name)
UNION ALL
SELECT 0, name, NULL, rule::text, NULL FROM federation.limits l
WHERE NOT $1 AND NOT EXISTS (SELECT FROM federation.limit_states WHERE name = l.name AND expires_at > now())
ORDER BY name, key
