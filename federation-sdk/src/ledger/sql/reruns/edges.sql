-- The pairs of queues of batch $1 whose second must run again if the first does. With no first, it must anyway.
WITH jobs AS NOT MATERIALIZED (
    SELECT id, queue, state, parent, join_id, join_rule FROM federation.jobs WHERE batch_id = $1 AND NOT is_withdrawn
), shared AS MATERIALIZED (
    SELECT asker.queue AS asker, job.queue, job.state, s.join_id, owner.queue AS owner, owner.state AS owner_state
    FROM federation.shared_follow_ups s JOIN jobs asker ON asker.id = s.asker JOIN jobs job ON job.id = s.id JOIN jobs owner ON owner.id = job.parent
    WHERE s.batch_id = $1
), members AS NOT MATERIALIZED (
    SELECT queue, state, join_id FROM jobs UNION ALL SELECT queue, state, join_id FROM shared
)
SELECT DISTINCT a.queue AS earlier, b.queue AS later FROM jobs a JOIN jobs b ON b.parent = a.id
-- A last step that ran despite a failure has not seen what that job gives when it runs again.
UNION SELECT DISTINCT CASE WHEN a.state = 'done' OR b.state <> 'done' THEN a.queue END, b.queue FROM members a JOIN jobs b ON a.join_id = b.id
UNION SELECT DISTINCT asker, queue FROM shared
-- The job that added a shared follow-up may not ask for it again, so the others must.
UNION SELECT DISTINCT CASE WHEN owner_state = 'done' THEN owner END, asker FROM shared
