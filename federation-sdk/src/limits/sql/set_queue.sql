-- Sets those caps of queue $1 that are given, and with $4 removes the others. A feed that has read the old ones then sends nothing.
-- It returns no row while a relay hands the queue's jobs off.
INSERT INTO federation.queues AS q (queue, running_limit, partition_limit) VALUES ($1, $2, $3)
ON CONFLICT (queue) DO UPDATE
SET running_limit = coalesce($2, CASE WHEN NOT $4 THEN q.running_limit END), partition_limit = coalesce($3, CASE WHEN NOT $4 THEN q.partition_limit END),
    feeds = q.feeds + 1
WHERE NOT (q.hands_off AND q.ran_at > now() - interval '1 min') RETURNING true
