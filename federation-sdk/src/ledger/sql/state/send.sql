-- Gives tickets to the next ready jobs of queue $1, as far as its window has room: at most $2 jobs
-- and about $3 bytes, and if $4 is set, of that batch alone. The caller has $6 slots for it. If a
-- relay hands off the queue's tracked jobs, only it sends them, with $5. It hands off none that a
-- last step waits for. A failing stage gets its retries, and one new job now and then. The module `ledger::run` explains the turns.
WITH q AS MATERIALIZED (
    SELECT *, CASE WHEN $5 THEN 200 WHEN slots = 0 THEN 8 ELSE greatest(8, 2 * slots, (pace / 5)::bigint) END AS window_size FROM (
        SELECT feeds, hands_off, turns, running_limit, partition_limit,
               coalesce(pace * exp(-least(abs(date_part('epoch', now() - fed_at)), 50)), 0) AS pace,
               greatest($6::bigint, CASE WHEN ran_at > now() - interval '15 s' THEN slots END) AS slots
        FROM (SELECT) AS one LEFT JOIN federation.queues ON queue = $1
    ) AS known
), lanes AS MATERIALIZED (
    SELECT lane.*, used.tickets, used.runs + old_runs AS runs FROM federation.lanes($1) AS lane, LATERAL (
        SELECT count(*) FILTER (WHERE state = 'queued') AS tickets, count(*) FILTER (WHERE state = 'running') AS runs
        FROM federation.jobs
        WHERE (batch_id, queue, is_urgent) = (lane.batch_id, $1, lane.is_urgent) AND state IN ('queued', 'running') AND epoch >= from_epoch
    ) AS used
), pools AS MATERIALIZED (
    -- Urgent jobs have a window of their own.
    SELECT is_urgent, sum(tickets)::bigint AS tickets, sum(runs)::bigint AS runs, sum(weight) FILTER (WHERE is_ready) AS weight,
           least($2, (SELECT window_size FROM q) - sum(tickets), (SELECT running_limit FROM q) - sum(sum(tickets + runs)) OVER ())::bigint AS room
    FROM lanes GROUP BY is_urgent
), ready AS MATERIALIZED (
    SELECT lanes.*, key, coalesce((turns->key->>0)::float8, -1.0 / lanes.weight) AS lag, coalesce(turns->key->>1, '') AS after,
           (SELECT try_at FROM federation.streaks s WHERE (s.batch_id, s.queue) = (nullif(lanes.batch_id, 0), $1) AND failures >= patience) AS try_at,
           pools.room AS pool_room, CASE
        WHEN batch_id <> coalesce($4, batch_id) OR batch_id = 0 AND hands_off AND NOT $5 THEN 0
        -- Waiting for a quarter of the window lets many jobs share this statement.
        WHEN pools.tickets > q.window_size * 3 / 4 THEN 0
        -- A broker with strict priorities would starve normal jobs behind a backlog of urgent ones. So
        -- that gets no more tickets while normal ones wait, until a third of the runs are normal.
        WHEN CASE WHEN is_urgent AND EXISTS (SELECT FROM pools normal WHERE NOT normal.is_urgent AND normal.tickets > 0 AND 2 * normal.runs < pools.runs)
             THEN EXISTS (SELECT FROM federation.jobs WHERE (batch_id, queue, is_urgent) = (lanes.batch_id, $1, true) AND state = 'ready' AND seq >= from_seq OFFSET 200) END THEN 0
        -- A lane offers twice its share, in case others have less than theirs.
        ELSE least(pools.room, lanes.window_size - lanes.tickets - lanes.runs, 2 * pools.room * lanes.weight / pools.weight + 1) END AS room
    FROM lanes JOIN pools USING (is_urgent), q, concat(batch_id, CASE WHEN is_urgent THEN 'u' END) AS key WHERE is_ready
), offered AS MATERIALIZED (
    SELECT batch_id, is_urgent, j.id, j.seq, key, lag, weight, ready.room, pool_room, p.name AS partition,
           row_number() OVER (PARTITION BY key ORDER BY j.round, p.ordinality) AS place,
           p.room IS NULL OR row_number() OVER (PARTITION BY p.name ORDER BY j.seq) <= p.room AS fits_partition,
           try_at IS NOT NULL AND j.runs = 0 AS is_trial,
           CASE WHEN try_at IS NULL OR j.runs > 0 THEN true
                ELSE try_at <= now() AND count(*) FILTER (WHERE j.runs = 0) OVER (PARTITION BY key ORDER BY j.round, p.ordinality) = 1 END AS fits_trickle
    FROM (SELECT * FROM ready WHERE room > 0 AND pool_room > 0 ORDER BY is_urgent DESC, lag + 1.0 / weight LIMIT $2) AS ready, LATERAL (
        SELECT *, greatest(count(*) OVER () - 1, 1) AS partitions
        FROM federation.next_partitions(batch_id, $1, is_urgent, after, CASE WHEN last_replay IS NULL THEN ready.room ELSE 1000000 END,
                                        (SELECT partition_limit FROM q)) WITH ORDINALITY
    ) AS p, LATERAL (
        SELECT *, row_number() OVER (ORDER BY seq) AS round FROM (
            SELECT id, seq, runs FROM federation.jobs
            WHERE (batch_id, queue, is_urgent, partition) = (ready.batch_id, $1, ready.is_urgent, p.name) AND state = 'ready'
              AND seq BETWEEN CASE p.name WHEN '' THEN from_seq ELSE 0 END AND least(p.to_seq, last_replay, 9223372036854775807)
              AND (last_replay IS NULL OR is_replay)
            ORDER BY seq LIMIT least(p.room, (ready.room + partitions - 1) / partitions) FOR NO KEY UPDATE SKIP LOCKED
        ) AS locked
    ) AS j
), next AS MATERIALIZED (
    SELECT * FROM (
        SELECT *, lag + place::float8 / weight AS due, row_number() OVER (PARTITION BY is_urgent ORDER BY lag + place::float8 / weight, seq) AS n
        FROM offered WHERE place <= room AND fits_partition AND fits_trickle
    ) AS ranked WHERE n <= pool_room
      -- A round has one trial, so that it locks one streak and cannot deadlock.
      AND (NOT is_trial OR key = (SELECT min(key) FROM offered WHERE is_trial AND fits_trickle AND fits_partition AND place <= room)) ORDER BY is_urgent DESC, n
    LIMIT greatest(0, least($2, (SELECT running_limit FROM q) - (SELECT sum(tickets + runs) FROM pools)))
), sized AS MATERIALIZED (
    SELECT * FROM (
        SELECT next.*, b.*, sum(octet_length(body)) OVER (ROWS UNBOUNDED PRECEDING) - octet_length(body) AS bytes_before
        FROM next, LATERAL (
            SELECT body, traceparent, tracestate FROM federation.job_bodies WHERE (batch_id, id) = (next.batch_id, next.id) LIMIT 1
        ) AS b
    ) AS all_sizes WHERE bytes_before < $3
), served AS MATERIALIZED (
    SELECT key, is_urgent, max(due) AS due, (array_agg(partition ORDER BY place DESC))[1] AS partition FROM sized GROUP BY key, is_urgent
), turn AS (
    -- If another feed has committed since this one counted, this one sends nothing. That one goes on.
    INSERT INTO federation.queues AS last (queue, feeds, fed_at, pace, turns)
    SELECT $1, 1, now(), pace + (SELECT count(*) FROM sized), (
        SELECT jsonb_object_agg(key, jsonb_build_array(
            greatest(coalesce(served.due, lag) - coalesce((SELECT max(due) FROM served WHERE is_urgent = ready.is_urgent), 0), -1.0 / weight),
            coalesce(served.partition, after)))
        FROM ready LEFT JOIN served USING (key)
    ) FROM q WHERE EXISTS (SELECT FROM sized)
    ON CONFLICT (queue) DO UPDATE SET feeds = last.feeds + 1, fed_at = now(), pace = excluded.pace, turns = excluded.turns
    WHERE last.feeds = (SELECT feeds FROM q) RETURNING 1
), tried AS (
    -- The gap between two new jobs grows from 1 s to 30 s in half an hour.
    UPDATE federation.streaks SET try_at = now() + least(greatest((now() - began_at) / 60, '1 s'), '30 s')
    WHERE batch_id = (SELECT batch_id FROM sized WHERE is_trial LIMIT 1) AND queue = $1 AND EXISTS (SELECT FROM turn)
)
UPDATE federation.jobs j SET state = 'queued', epoch = federation.next_epoch(epoch), sent_at = statement_timestamp()
FROM sized WHERE (j.batch_id, j.id) = (sized.batch_id, sized.id) AND EXISTS (SELECT FROM turn)
  -- The body is as old as this statement, so a row that was edited since then is left for the next.
  AND j.payload_epoch = (SELECT payload_epoch FROM federation.jobs WHERE (batch_id, id) = (sized.batch_id, sized.id))
RETURNING j.batch_id, j.id, n AS seq, epoch, sent_at AS at, attempt, crashes, j.is_urgent AS priority, body, traceparent, tracestate,
          NULL AS reason, NULL AS error, NULL AS worker, $5 AND j.batch_id = 0 AND join_id IS NULL AND join_rule IS NULL AS is_plain,
          (SELECT id FROM federation.ledger) AS ledger
