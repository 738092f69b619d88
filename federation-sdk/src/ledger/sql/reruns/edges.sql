-- Each pair of queues of batch $1 in which a job of the first leads to one of the second.
WITH jobs AS NOT MATERIALIZED (
    SELECT id, queue, parent, join_id FROM federation.jobs WHERE batch_id = $1 AND NOT is_withdrawn
), shared AS NOT MATERIALIZED (
    SELECT * FROM federation.shared_follow_ups WHERE batch_id = $1
)
SELECT DISTINCT a.queue AS earlier, b.queue AS later FROM jobs a JOIN jobs b ON b.parent = a.id
UNION SELECT DISTINCT a.queue, b.queue FROM jobs a JOIN jobs b ON a.join_id = b.id
UNION SELECT DISTINCT a.queue, b.queue FROM shared s JOIN jobs a ON a.id = s.asker JOIN jobs b ON b.id = s.id
UNION SELECT DISTINCT a.queue, b.queue FROM shared s JOIN jobs a ON a.id = s.id JOIN jobs b ON b.id = s.join_id
