-- What batch $1 has spent by stage and step, in $3 spans of time since $2.
SELECT coalesce(max(ended_at), $2) AS at, coalesce(queue, '') AS queue, step, sum(amount)::float8 AS cost FROM federation.job_costs WHERE batch_id = $1
GROUP BY queue, step, floor(date_part('epoch', ended_at) / (
    SELECT greatest(date_part('epoch', max(coalesce(finished_at, now())) - $2), 0.001) / $3 FROM federation.jobs WHERE batch_id = $1))
ORDER BY at
