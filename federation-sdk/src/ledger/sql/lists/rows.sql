-- The jobs $2 of the batches $1. A body or a result of more than $3 bytes is left out.
SELECT j.id, (SELECT name FROM federation.batches WHERE id = nullif(j.batch_id, 0)) AS batch, j.queue, b.key, j.error, j.runs::bigint,
       CASE WHEN public_state <> 'pending' THEN public_state
            WHEN state = 'waiting' THEN 'waiting'
            WHEN state = 'scheduled' AND not_before > now() THEN CASE waits_for WHEN 'retry' THEN 'retrying' ELSE 'waiting' END
            ELSE public_state END AS state,
       (SELECT coalesce(sum(amount), 0)::float8 FROM federation.job_costs WHERE (batch_id, id) = (j.batch_id, j.id)) AS cost,
       date_part('epoch', coalesce(coalesce(finished_at, now()) - started_at, federation.last_run_time(j.batch_id, j.id))) AS seconds,
       CASE WHEN public_state = 'pending' AND not_before BETWEEN now() AND now() + interval '50 years' THEN not_before END AS run_at, finished_at,
       CASE WHEN octet_length(body) <= $3 THEN body END AS envelope,
       (SELECT result::text FROM federation.job_results WHERE (batch_id, id) = (j.batch_id, j.id) AND octet_length(result::text) <= $3) AS result
FROM unnest($1::bigint[], $2::uuid[]) WITH ORDINALITY AS given (batch_id, id, n), LATERAL (
    SELECT * FROM federation.job_states WHERE (batch_id, id) = (given.batch_id, given.id) LIMIT 1
) AS j, LATERAL (SELECT body, key FROM federation.job_bodies WHERE (batch_id, id) = (given.batch_id, given.id) LIMIT 1) AS b
ORDER BY n
