-- Adds rows to batch $1, unless it or the parent $10 is cancelled, or the run $14 has lost the parent.
-- The lock on the parent makes a cancel wait, so that it misses no child. Job $16 in epoch $17
-- is the run's witness: if that is gone, the database was restored under the run.
WITH b AS (
    SELECT id, cancelled_at FROM federation.batches WHERE id = $1 FOR KEY SHARE
), parent AS (
    SELECT is_cancelled, partition, state = 'running' AND run = $14 OR state = 'queued' AND epoch = $15 AS is_ours
    FROM federation.job_states WHERE $14::uuid IS NOT NULL AND batch_id = (SELECT id FROM b) AND id = $10 FOR KEY SHARE
), checked AS (
    SELECT b.cancelled_at IS NOT NULL OR parent.is_cancelled IS TRUE AS is_cancelled,
           $14 IS NOT NULL AND is_ours IS NOT TRUE
               OR $16::uuid IS NOT NULL AND NOT EXISTS (SELECT FROM federation.jobs WHERE (batch_id, id) = ($1, $16) AND payload_epoch >= $17) AS is_lost
    FROM b LEFT JOIN parent ON true
), given AS (
    SELECT * FROM unnest($2::uuid[], $3::text[], $4::bytea[], $5::bigint[], $6::text[], $7::text[], $8::boolean[], $9::bigint[])
        AS t (id, queue, body, delay_ms, traceparent, tracestate, is_urgent, position)
    WHERE (SELECT NOT is_cancelled AND NOT is_lost FROM checked)
), bodies AS (
    INSERT INTO federation.job_bodies (batch_id, id, body, traceparent, tracestate)
    SELECT $1, id, body, traceparent, tracestate FROM given ON CONFLICT DO NOTHING
), added AS (
    INSERT INTO federation.jobs (batch_id, id, queue, is_urgent, position, parent, root, join_id, join_rule, is_keyed, awaits_parent, state, not_before, partition)
    SELECT $1, id, queue, is_urgent, position, $10, $11, $12, $13, $18, $13::text IS NOT NULL AND $10::uuid IS NOT NULL AND $14 IS NULL,
           CASE WHEN $13 IS NOT NULL THEN 'waiting' WHEN delay_ms > 0 THEN 'scheduled' ELSE 'ready' END,
           clock_timestamp() + nullif(delay_ms, 0) * interval '1 ms', coalesce((SELECT partition FROM parent), '')
    FROM given ON CONFLICT DO NOTHING RETURNING id
)
SELECT is_cancelled, is_lost, ARRAY(SELECT id FROM added) AS ids FROM checked
