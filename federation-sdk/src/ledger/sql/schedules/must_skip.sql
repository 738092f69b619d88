-- A statement of its own, so that it sees a job that was committed just before the lock.
SELECT NOT overlap AND EXISTS (
    SELECT FROM federation.jobs WHERE batch_id = 0 AND id = last_job AND finished_at IS NULL
) FROM federation.schedules WHERE name = $1
