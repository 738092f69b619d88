-- A join whose last member has just ended still waits, until a worker decides it.
SELECT EXISTS (
    SELECT FROM federation.jobs
    WHERE batch_id = $1 AND state = 'waiting' AND federation.join_verdict($1, id, false) IN ('ready', 'cancelled')
)
