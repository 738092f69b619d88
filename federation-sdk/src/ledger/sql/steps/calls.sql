-- The latest $3 steps of job $2 in batch $1: each call, and each value that it got without one. A value is cut at $4 bytes.
SELECT * FROM (
    SELECT coalesce(c.step, s.name) AS step, c.attempt::bigint, coalesce(c.started_at, s.stored_at) AS started_at,
           date_part('epoch', c.ended_at - c.started_at) AS seconds, coalesce(c.amount, 0)::float8 AS cost,
           coalesce(c.usage, '{}')::text AS usage, c.error, c.step IS NOT NULL AS was_called, c.is_wasted IS TRUE AS is_wasted,
           coalesce(s.reuses, 0) AS reuses, substr(s.value, 1, $4) AS bytes, octet_length(s.value) > $4 IS TRUE AS is_cut
    FROM (SELECT * FROM federation.job_costs WHERE (batch_id, id) = ($1, $2) AND step IS NOT NULL) AS c
    FULL JOIN (SELECT *, false AS is_wasted FROM federation.steps WHERE (batch_id, id) = ($1, $2)) AS s USING (digest, is_wasted)
    ORDER BY 3 DESC LIMIT $3
) AS latest ORDER BY started_at
