-- Ends the wait of those last steps that wait no longer, and returns the queues that have new work.
-- Whatever changes a join raises its last step's epoch, which voids a verdict from before.
WITH decided AS MATERIALIZED (
    SELECT j.batch_id, j.id, j.epoch, j.not_before, federation.join_verdict(j.batch_id, j.id, false) AS verdict
    FROM unnest($1::bigint[], $2::uuid[]) AS step (batch_id, id), LATERAL (
        SELECT * FROM federation.jobs WHERE (batch_id, id) = (step.batch_id, step.id) LIMIT 1
    ) AS j WHERE j.state = 'waiting'
), locked AS MATERIALIZED (
    SELECT decided.* FROM decided, LATERAL (
        SELECT state, epoch FROM federation.jobs WHERE (batch_id, id) = (decided.batch_id, decided.id)
        LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED
    ) AS j WHERE verdict IN ('ready', 'cancelled') AND (j.state, j.epoch) = ('waiting', decided.epoch)
), changed AS (
    UPDATE federation.jobs j
    SET state = CASE WHEN verdict = 'ready' AND locked.not_before > now() THEN 'scheduled' ELSE verdict END,
        cancelled_at = CASE verdict WHEN 'cancelled' THEN now() END,
        finished_at = CASE verdict WHEN 'cancelled' THEN now() END
    FROM locked WHERE (j.batch_id, j.id) = (locked.batch_id, locked.id) RETURNING j.batch_id, j.id, queue, verdict
), noted AS (
    INSERT INTO federation.events (batch_id, id, what, error)
    SELECT batch_id, id, CASE verdict WHEN 'ready' THEN 'joined' ELSE verdict END,
           CASE verdict WHEN 'cancelled' THEN 'a job that it waited for was cancelled' END
    FROM changed
)
SELECT DISTINCT queue FROM changed WHERE verdict = 'ready'
