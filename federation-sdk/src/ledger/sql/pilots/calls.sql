-- What the calls of batch $1 have taken of each limit.
SELECT limit_name AS name, count(*)::float8 AS calls, coalesce(sum(units), 0) AS units, sum(date_part('epoch', ended_at - started_at)) AS seconds
FROM federation.job_costs WHERE batch_id = $1 AND limit_name IS NOT NULL GROUP BY limit_name
