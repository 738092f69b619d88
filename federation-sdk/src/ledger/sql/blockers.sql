SELECT id, queue, error FROM federation.jobs WHERE batch_id = $1 AND id = ANY($2) ORDER BY seq
