-- A statement of its own, so that it sees a job that was committed just before the lock.
SELECT NOT overlap AND EXISTS (
    SELECT FROM federation.jobs j WHERE batch_id = 0 AND id = last_job AND finished_at IS NULL
      -- A job that waits on the schedule's former queue may have no worker.
      AND (j.queue = s.queue OR lease_until > now())
) FROM federation.schedules s WHERE name = $1
