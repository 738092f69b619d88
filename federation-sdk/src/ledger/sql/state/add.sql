-- Adds rows to batch $1, unless it or the parent $10 is cancelled, or the run $14 has lost the parent.
-- The lock on the parent makes a cancel wait, so that it misses no child. Job $16 in epoch $17
-- is the run's witness: if that is gone, the database was restored under the run. A pilot holds new records.
WITH b AS (
    SELECT id, cancelled_at, pilot_rest IS NOT NULL AND $10::uuid IS NULL AND $13::text IS NULL AS is_held FROM federation.batches WHERE id = $1 FOR KEY SHARE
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
    INSERT INTO federation.jobs (batch_id, id, queue, is_urgent, position, parent, root, join_id, join_rule, is_keyed, awaits_parent, state, not_before, waits_for, partition)
    SELECT $1, id, queue, is_urgent, position, $10, $11, $12, $13, $18, $13::text IS NOT NULL AND $10::uuid IS NOT NULL AND $14 IS NULL,
           CASE WHEN $13 IS NOT NULL THEN 'waiting' WHEN delay_ms > 0 OR is_held THEN 'scheduled' ELSE 'ready' END,
           CASE WHEN is_held THEN now() + interval '100 years' + delay_ms * interval '1 ms' ELSE clock_timestamp() + nullif(delay_ms, 0) * interval '1 ms' END,
           CASE WHEN is_held THEN 'pilot' END, coalesce((SELECT partition FROM parent), '')
    FROM given, (SELECT is_held FROM b) AS pilot ON CONFLICT DO NOTHING RETURNING id
)
SELECT is_cancelled, is_lost, ARRAY(SELECT id FROM added) AS ids FROM checked
