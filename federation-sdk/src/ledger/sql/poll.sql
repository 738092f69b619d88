-- What each of the queues $1 needs. $2 has their listeners' locks, and $3 is the chores' interval.
SELECT (SELECT true FROM federation.sending_batches b, LATERAL (
            SELECT FROM federation.jobs WHERE (batch_id, queue) = (b.id, mine.queue) AND state = 'ready'
            ORDER BY is_urgent DESC, seq LIMIT 1
        ) AS ready LIMIT 1) IS TRUE AS has_ready_jobs,
       (SELECT true FROM federation.jobs WHERE queue = mine.queue AND state = 'dead' AND needs_copy
        ORDER BY seq LIMIT 1) IS TRUE AS needs_copies,
       (SELECT date_part('epoch', not_before - clock_timestamp()) FROM federation.jobs
        WHERE queue = mine.queue AND state = 'scheduled' ORDER BY not_before LIMIT 1) AS next_job_in,
       (SELECT date_part('epoch', min(greatest(next_at, retry_at)) - clock_timestamp()) FROM federation.schedules
        WHERE queue = mine.queue AND NOT paused) AS next_tick_in,
       NOT EXISTS (SELECT FROM federation.queues WHERE queue = mine.queue
                   AND ran_at BETWEEN now() - make_interval(secs => $3) AND now() + interval '10 s') AS are_chores_due,
       pg_try_advisory_xact_lock_shared(hashtextextended(listener_lock, 0)) AS is_unheard
FROM unnest($1::text[], $2::text[]) WITH ORDINALITY AS mine (queue, listener_lock, n) ORDER BY n
