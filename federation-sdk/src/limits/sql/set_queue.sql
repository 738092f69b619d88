-- Sets those caps of queue $1 that are given. A feed that has read the old ones then sends nothing.
-- It returns no row while a relay hands the queue's jobs off.
INSERT INTO federation.queues AS q (queue, running_limit, partition_limit) VALUES ($1, $2, $3)
ON CONFLICT (queue) DO UPDATE
SET running_limit = coalesce($2, q.running_limit), partition_limit = coalesce($3, q.partition_limit), feeds = q.feeds + 1
WHERE NOT (q.hands_off AND q.ran_at > now() - interval '1 min') RETURNING true
