SELECT DISTINCT queue FROM federation.jobs WHERE batch_id = $1 AND state = 'queued'
