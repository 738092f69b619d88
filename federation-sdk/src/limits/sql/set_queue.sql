-- Sets those caps of queue $1 that are given. A feed that has read the old ones then sends nothing.
INSERT INTO federation.queues AS q (queue, running_limit, partition_limit) VALUES ($1, $2, $3)
ON CONFLICT (queue) DO UPDATE
SET running_limit = coalesce($2, q.running_limit), partition_limit = coalesce($3, q.partition_limit), feeds = q.feeds + 1
