-- The jobs of batch $1 that have ended, in $3 spans of time since $2.
WITH ended AS NOT MATERIALIZED (
    SELECT state, date_part('epoch', finished_at) AS at FROM federation.jobs
    WHERE batch_id = $1 AND state IN ('done', 'dead') AND finished_at IS NOT NULL
)
SELECT to_timestamp(min(at)) AS first, to_timestamp(max(at)) AS last,
       count(*) FILTER (WHERE state = 'done') AS done, count(*) FILTER (WHERE state = 'dead') AS dead
FROM ended
GROUP BY floor(at / (SELECT greatest(max(at) - date_part('epoch', $2::timestamptz), 0.001) / $3 FROM ended))
