-- Carries the rows of schema 5 over.

UPDATE federation.job_bodies b SET key = k.key FROM federation.job_keys k WHERE (k.batch_id, k.id) = (b.batch_id, b.id);

WITH history AS (
    SELECT batch_id, id, count(*) FILTER (WHERE what = 'started') AS runs,
           -- Under schema 1 only the message had the attempt.
           (array_agg(CASE what WHEN 'retry' THEN attempt + 1 WHEN 'started' THEN attempt END ORDER BY at DESC))[1] AS attempt,
           (array_agg(error ORDER BY at DESC) FILTER (WHERE error IS NOT NULL))[1] AS error
    FROM federation.events GROUP BY batch_id, id
), facts AS (
    SELECT j.batch_id, j.id, coalesce(h.runs, 0) AS runs, h.attempt, h.error, greatest(j.not_before, b.not_before) AS not_before,
           CASE WHEN j.state IN ('done', 'dead', 'cancelled', 'waiting') THEN j.state
                WHEN j.state = 'queued' AND j.lease_until IS NOT NULL THEN 'running'
                -- It left its queue and never reached a worker with a database, so it may have run.
                WHEN j.state = 'unclaimed' AND h.runs IS NULL AND j.join_id IS NULL THEN 'sent'
                WHEN greatest(j.not_before, b.not_before) > now() THEN 'scheduled'
                -- A tracked job keeps its message, since a worker without a database may be the one to run it.
                WHEN j.state = 'queued' AND j.batch_id = 0 AND h.runs IS NULL THEN 'queued'
                ELSE 'ready' END AS state
    FROM federation.jobs j
    LEFT JOIN federation.job_bodies b USING (batch_id, id)
    LEFT JOIN history h USING (batch_id, id)
)
UPDATE federation.jobs j
SET state = facts.state, runs = facts.runs, attempt = greatest(j.attempt, facts.attempt), not_before = facts.not_before,
    waits_for = CASE WHEN facts.state = 'scheduled' AND greatest(j.attempt, facts.attempt) > 1 THEN 'retry' END,
    error = CASE WHEN facts.state <> 'done' THEN coalesce(j.error, facts.error) END,
    finished_at = CASE WHEN facts.state IN ('done', 'dead', 'cancelled', 'sent') THEN j.finished_at END
FROM facts WHERE (j.batch_id, j.id) = (facts.batch_id, facts.id);

ALTER TABLE federation.job_bodies DROP not_before;

-- A checkpoint that is older than the batch was saved by another batch's job.
WITH moved AS (
    UPDATE federation.jobs j SET checkpoint = c.value, checkpoint_of = c.payload
    FROM federation.checkpoints c, federation.batches b
    WHERE c.id = j.id AND b.id = j.batch_id AND j.state NOT IN ('done', 'cancelled', 'sent')
      AND (b.id = 0 OR c.saved_at >= b.created_at)
    RETURNING j.id
)
DELETE FROM federation.checkpoints WHERE id IN (SELECT id FROM moved);

-- A child has the same parent as its last step. The other members are the children's follow-ups.
UPDATE federation.jobs j SET position = j.seq
FROM federation.jobs step WHERE (step.batch_id, step.id, step.parent) = (j.batch_id, j.join_id, j.parent);

-- Only a key gave a follow-up an id of version 5.
UPDATE federation.jobs SET is_keyed = true
WHERE parent IS NOT NULL AND position IS NULL AND join_rule IS NULL AND substr(id::text, 15, 1) = '5';

ALTER TABLE federation.jobs ADD CONSTRAINT jobs_state_check CHECK (state IN (
    'scheduled', 'waiting', 'ready', 'queued', 'running', 'done', 'dead', 'cancelled', 'sent'
));

-- A record that succeeds at once passes through the first two, and a tracked one ends in the third.
CREATE INDEX jobs_ready ON federation.jobs (batch_id, queue, is_urgent, partition, seq) WHERE state = 'ready';
-- Only a query that repeats its condition can use it. A lane's own queries would read other lanes' jobs here.
CREATE INDEX jobs_of_partition ON federation.jobs (queue, partition, state, seq)
    WHERE length(partition) > 0 AND state IN ('scheduled', 'ready', 'queued', 'running');
CREATE INDEX jobs_in_window ON federation.jobs (batch_id, queue, is_urgent, epoch) WHERE state IN ('queued', 'running');
CREATE INDEX jobs_prunable ON federation.jobs (queue, coalesce(retained_at, finished_at))
    WHERE batch_id = 0 AND state IN ('done', 'cancelled', 'sent');
CREATE INDEX jobs_scheduled ON federation.jobs (queue, not_before) WHERE state = 'scheduled';
CREATE INDEX jobs_not_due ON federation.jobs (batch_id, state) WHERE state IN ('scheduled', 'waiting');
CREATE INDEX jobs_replayed ON federation.jobs (batch_id, seq) WHERE is_replay AND state = 'ready';
CREATE INDEX jobs_to_copy ON federation.jobs (queue, seq) WHERE state = 'dead' AND needs_copy;
CREATE INDEX jobs_awaited ON federation.jobs (batch_id, join_id, seq)
    WHERE join_id IS NOT NULL AND state <> 'done' AND NOT is_withdrawn;
CREATE INDEX last_steps_by_parent ON federation.jobs (batch_id, parent, seq) WHERE join_rule IS NOT NULL;
CREATE INDEX last_steps_by_join ON federation.jobs (batch_id, join_id) WHERE join_rule IS NOT NULL;
