-- What each of the queues $1 needs. $2 has their listeners' locks, and $3 is the chores' interval.
SELECT EXISTS (SELECT FROM federation.lanes(mine.queue) WHERE is_ready) AS has_ready_jobs,
       (SELECT date_part('epoch', not_before - clock_timestamp()) FROM federation.jobs
        WHERE queue = mine.queue AND state = 'scheduled'
          AND not_before >= coalesce((SELECT scheduled_from FROM federation.queues WHERE queue = mine.queue), '-infinity')
        ORDER BY not_before LIMIT 1) AS next_job_in,
       (SELECT date_part('epoch', min(greatest(next_at, retry_at)) - clock_timestamp()) FROM federation.schedules
        WHERE queue = mine.queue AND NOT paused) AS next_tick_in,
       NOT EXISTS (SELECT FROM federation.queues WHERE queue = mine.queue
                   AND ran_at BETWEEN now() - make_interval(secs => $3) AND now() + interval '10 s') AS are_chores_due,
       pg_try_advisory_xact_lock_shared(hashtextextended(listener_lock, 0)) AS is_unheard
FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS mine (queue, listener_lock, n) ORDER BY n
