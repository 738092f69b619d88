-- Records outcomes, and answers for every row that is not locked. An outcome counts from the run
-- that has the row. A success also counts from any other run of the row's payload that added no
-- job, since the work has happened. It overrides a cancel only from the run that was under way.
WITH found AS MATERIALIZED (
    SELECT given.*, j.queue, j.state AS old_state, j.attempt, j.worker, j.started_at, CASE
        WHEN outcome = 'done' AND is_whole AND j.payload_epoch = given.payload_epoch AND j.state <> 'done'
             AND (is_ours OR j.state = 'cancelled' AND j.run = given.run OR j.state <> 'cancelled' AND witness IS NULL) THEN 'done'
        WHEN is_ours IS NOT TRUE THEN NULL
        WHEN outcome = 'cancelled' OR is_cancelled THEN 'cancelled'
        WHEN outcome = 'dead' THEN 'dead'
        WHEN waits_for = 'signal' AND j.is_signalled THEN 'ready'
        WHEN wait_ms > 0 THEN 'scheduled'
        ELSE 'ready' END AS new_state
    FROM unnest($1::bigint[], $2::uuid[], $3::bigint[], $4::bigint[], $5::uuid[], $6::uuid[], $7::text[],
                $8::text[], $9::text[], $10::text[], $11::bigint[], $12::text[], $13::text[], $15::bigint[], $16::text[])
        AS given (batch_id, id, epoch, payload_epoch, run, witness, outcome, error, reason, cause, wait_ms, result, progress, witness_epoch, waits_for)
    LEFT JOIN LATERAL (
        SELECT queue, state, run, payload_epoch, attempt, worker, started_at, is_signalled,
               state = 'running' AND run = given.run OR state = 'queued' AND epoch = given.epoch AS is_ours,
               -- A restore of the database may have taken away jobs that the run added.
               witness IS NULL OR (SELECT payload_epoch >= witness_epoch FROM federation.jobs WHERE (batch_id, id) = (given.batch_id, witness)) AS is_whole,
               outcome <> 'done' AND (is_cancelled
                   OR (SELECT cancelled_at FROM federation.batches WHERE id = given.batch_id) IS NOT NULL) AS is_cancelled
        FROM federation.job_states WHERE (batch_id, id) = (given.batch_id, given.id) LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
    ) AS j ON true
), counted AS MATERIALIZED (
    SELECT * FROM found WHERE new_state IS NOT NULL
), completed AS (
    UPDATE federation.jobs j
    SET state = new_state, lease_until = NULL, progress = counted.progress::json,
        waits_for = CASE outcome WHEN 'retry' THEN outcome ELSE counted.waits_for END,
        finished_at = CASE WHEN new_state IN ('done', 'dead', 'cancelled') THEN now() END,
        cancelled_at = coalesce(cancelled_at, CASE new_state WHEN 'cancelled' THEN now() END),
        attempt = j.attempt + (outcome = 'retry')::int,
        -- A run that ended by itself clears the job of suspicion.
        crashes = CASE WHEN outcome IN ('retry', 'snoozed') THEN 0 ELSE crashes END,
        not_before = CASE new_state WHEN 'scheduled' THEN now() + wait_ms * interval '1 ms' ELSE not_before END,
        error = CASE WHEN new_state <> 'done' THEN coalesce(counted.error, j.error) END,
        reason = CASE new_state WHEN 'dead' THEN counted.reason END, cause = CASE new_state WHEN 'dead' THEN counted.cause END,
        needs_copy = new_state = 'dead', epoch = j.epoch + (new_state = 'dead')::int,
        checkpoint = CASE WHEN new_state NOT IN ('done', 'cancelled') THEN checkpoint END,
        worker = $14, started_at = CASE new_state WHEN 'done' THEN j.started_at END
    FROM counted WHERE (j.batch_id, j.id) = (counted.batch_id, counted.id)
), stored AS (
    INSERT INTO federation.job_results
    SELECT batch_id, id, result::json FROM counted WHERE new_state = 'done' AND result IS NOT NULL ON CONFLICT DO NOTHING
), noted AS (
    INSERT INTO federation.events (batch_id, id, what, attempt, worker, error, started_at)
    SELECT batch_id, id, CASE WHEN new_state = 'cancelled' THEN new_state WHEN outcome = 'done' THEN 'handed_back'
                              WHEN waits_for IS NOT NULL THEN 'waiting' ELSE outcome END,
           attempt, $14, error, started_at
    FROM counted WHERE new_state <> 'done'
)
SELECT run, coalesce(new_state, old_state, 'cancelled') = 'cancelled' AS is_cancelled,
       EXISTS (SELECT FROM federation.streaks s WHERE (s.batch_id, s.queue) = (found.batch_id, found.queue) AND failures > 0) AS has_streak
FROM found
WHERE old_state IS NOT NULL OR (SELECT true FROM federation.jobs WHERE (batch_id, id) = (found.batch_id, found.id)) IS NULL
