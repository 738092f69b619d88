SELECT EXISTS (
    SELECT FROM federation.jobs
    WHERE (batch_id, queue) = ($1, $2) AND is_urgent IN (true, false) AND state = 'ready' AND partition > ''
)
