-- Where each job stands. Names are compared as bytes, since the database's encoding may not hold every one.
WITH named AS MATERIALIZED (
    SELECT id, convert_to(name, 'UTF8') AS name FROM federation.batches WHERE convert_to(name, 'UTF8') = ANY($1)
)
SELECT j.public_state AS state, j.epoch, date_part('epoch', clock_timestamp() - j.finished_at) AS ended_ago
FROM unnest($1::bytea[], $2::uuid[]) WITH ORDINALITY AS asked (name, id, n) LEFT JOIN LATERAL (
    SELECT * FROM federation.job_states WHERE batch_id = (SELECT id FROM named WHERE name = asked.name) AND id = asked.id LIMIT 1
) AS j ON true ORDER BY n
