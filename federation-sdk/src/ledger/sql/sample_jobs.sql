-- Joining every row to its parent would take seconds in a large batch, hence the sample.
WITH sample AS MATERIALIZED (
    SELECT id, queue, state, parent, join_rule FROM federation.jobs
    WHERE batch_id = $1 AND hashint8(seq) % ($3::bigint[])[
        array_position($2::text[], queue) * 4 - 3
        + (state IN ('done', 'dead'))::int + 2 * (parent IS NULL OR join_rule IS NOT NULL)::int
    ] = 0
)
SELECT job.queue, job.parent IS NOT NULL AS has_parent, job.join_rule IS NOT NULL AS is_last_step,
       job.state IN ('done', 'dead') AS has_run, maker.queue AS maker_queue, maker.parent IS NOT NULL AS maker_has_parent,
       maker.join_rule IS NOT NULL AS is_maker_last_step, count(*) AS jobs,
       coalesce(sum((SELECT sum(amount) FROM federation.job_costs WHERE batch_id = $1 AND id = job.id)), 0)::float8 AS cost
FROM sample job LEFT JOIN LATERAL (
    SELECT queue, parent, join_rule FROM federation.jobs WHERE batch_id = $1 AND id = job.parent LIMIT 1
) AS maker ON true
GROUP BY 1, 2, 3, 4, 5, 6, 7
