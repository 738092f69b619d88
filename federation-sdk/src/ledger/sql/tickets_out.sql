-- The tickets of queue $1 that no worker has claimed, and the time. A probe is due when even the
-- newest ticket of a priority is older than $2 seconds, and then at ever longer intervals.
SELECT now(), tickets, most_losses, least(normal, urgent) < now() - make_interval(secs => $2) AND coalesce((
           SELECT now() - probed_at > greatest(make_interval(secs => $2), (now() - least(normal, urgent)) / 2)
           FROM federation.queues WHERE queue = $1), true) IS TRUE AS is_probe_due,
       urgent IS NOT NULL AS has_urgent, (SELECT id FROM federation.ledger) AS ledger,
       date_part('epoch', clock_timestamp() - statement_timestamp()) AS took
FROM (
    SELECT count(*) AS tickets, coalesce(max(losses), 0)::bigint AS most_losses,
           coalesce(max(coalesce(sent_at, 'epoch')) FILTER (WHERE NOT is_urgent), now()) AS normal,
           max(coalesce(sent_at, 'epoch')) FILTER (WHERE is_urgent) AS urgent
    FROM federation.jobs WHERE state = 'queued' AND queue = $1
) AS sent
