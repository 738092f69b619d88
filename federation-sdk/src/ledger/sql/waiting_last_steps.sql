-- Up to $3 waiting last steps of queue $1. They start at the random id $2, so that many blocked
-- joins cannot hide the others.
(SELECT batch_id, id FROM federation.jobs WHERE queue = $1 AND state = 'waiting' AND id >= $2 ORDER BY id LIMIT $3)
UNION ALL
(SELECT batch_id, id FROM federation.jobs WHERE queue = $1 AND state = 'waiting' AND id < $2 ORDER BY id LIMIT $3)
LIMIT $3
