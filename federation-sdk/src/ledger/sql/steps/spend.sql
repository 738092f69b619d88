-- What batch $1 has spent, or its job $2, by stage and step. What was spent outside steps has no step.
WITH costs AS NOT MATERIALIZED (
    SELECT * FROM federation.job_costs WHERE batch_id = $1 AND ($2::uuid IS NULL OR id = $2)
), parts AS (
    SELECT queue, step, count(step) AS calls, count(step) FILTER (WHERE is_wasted) AS failed, 0 AS reused, sum(amount) AS cost,
           sum(amount) FILTER (WHERE is_wasted) AS wasted, min(started_at) AS first_at, NULL AS unit, NULL::numeric AS units
    FROM costs GROUP BY queue, step
    UNION ALL
    SELECT queue, name, 0, 0, sum(reuses), 0, 0, min(stored_at), NULL, NULL FROM federation.steps
    WHERE batch_id = $1 AND ($2 IS NULL OR id = $2) AND reuses > 0 GROUP BY queue, name
    UNION ALL
    SELECT queue, step, 0, 0, 0, 0, 0, NULL, key, sum(value::numeric) FROM costs, jsonb_each(usage) GROUP BY queue, step, key
)
SELECT coalesce(queue, '') AS queue, step, sum(calls)::bigint AS calls, sum(failed)::bigint AS failed, sum(reused)::bigint AS reused,
       sum(cost)::float8 AS cost, coalesce(sum(wasted), 0)::float8 AS wasted,
       coalesce(jsonb_object_agg(unit, least(units, 18446744073709551615)) FILTER (WHERE unit IS NOT NULL), '{}')::text AS usage
FROM parts GROUP BY queue, step ORDER BY min(min(first_at)) OVER (PARTITION BY queue), queue, min(first_at), step
