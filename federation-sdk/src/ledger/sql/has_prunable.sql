SELECT (SELECT true FROM federation.jobs WHERE batch_id = 0 AND queue = $1 AND state IN ('done', 'cancelled', 'sent')
          AND coalesce(retained_at, finished_at) < now() - make_interval(secs => $2)
        ORDER BY coalesce(retained_at, finished_at) LIMIT 1) IS TRUE
