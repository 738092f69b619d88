-- Limits on calls, and reservations of a batch's budget. The module `limits` has the design.

-- What operators have set.
CREATE TABLE federation.limits (name text PRIMARY KEY, rule jsonb NOT NULL);

-- One limit, or one of its keys. Workers work out each new state, which is JSON in ASCII.
CREATE TABLE federation.limit_states (
    name text NOT NULL,
    key text NOT NULL,
    state text NOT NULL,
    -- Each write gives a new one, and needs the one that it read.
    version uuid NOT NULL,
    written_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (name, key)
) WITH (fillfactor = 20);

INSERT INTO federation.limit_states (name, key, state, version, expires_at)
SELECT name, '', json_build_object('held_until', date_part('epoch', held_until), 'cause', 'the service has blocked it'),
       repeat('0', 32)::uuid, held_until
FROM federation.rate_limits WHERE held_until > now();
DROP TABLE federation.rate_limits;

-- The estimates of the calls in flight. `batches.reserved` is their sum.
CREATE TABLE federation.reservations (
    call uuid PRIMARY KEY,
    batch_id bigint NOT NULL,
    id uuid NOT NULL,
    run uuid NOT NULL,
    amount numeric NOT NULL
);

-- A batch's pause after a call. Replays run at the limit of dead jobs, so the budget takes that pause's place.
CREATE FUNCTION federation.pause_at_budget(paused text, is_at_budget boolean) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN is_at_budget AND paused IS DISTINCT FROM 'requested' THEN 'budget' ELSE paused END
$$;

-- The next partitions of a lane whose jobs may start, in turn after `after`: one more than `wanted`,
-- since the jobs with no partition count as one whether or not there are any. `room` and `to_seq`
-- say which of its jobs may, if the queue allows only `most` of a partition at once.
CREATE FUNCTION federation.next_partitions(batch bigint, in_queue text, urgent boolean, after text, wanted bigint, most bigint)
RETURNS TABLE (name text, room bigint, to_seq bigint) LANGUAGE plpgsql STABLE AS $$
DECLARE
    first_name text;
    previous text;
    head record;
BEGIN
    name := after;
    WHILE wanted >= 0 LOOP
        previous := name;
        name := coalesce((SELECT partition FROM federation.jobs WHERE (batch_id, queue, is_urgent) = (batch, in_queue, urgent)
                          AND state = 'ready' AND partition > previous ORDER BY partition LIMIT 1), '');
        EXIT WHEN name = first_name;
        first_name := coalesce(first_name, name);
        room := NULL;
        to_seq := NULL;
        IF most IS NOT NULL AND name <> '' THEN
            SELECT most - count(*) INTO room FROM federation.jobs
            WHERE (queue, partition) = (in_queue, name) AND length(partition) > 0 AND state IN ('queued', 'running');
            CONTINUE WHEN room <= 0;
            IF most = 1 THEN
                -- The partition's first job may be in another lane, or may wait for its retry.
                SELECT batch_id, is_urgent, seq INTO head FROM federation.jobs
                WHERE (queue, partition, state) = (in_queue, name, 'ready') AND length(partition) > 0 ORDER BY seq LIMIT 1;
                CONTINUE WHEN (head.batch_id, head.is_urgent) <> (batch, urgent) OR EXISTS (
                    SELECT FROM federation.jobs
                    WHERE (queue, partition, state) = (in_queue, name, 'scheduled') AND length(partition) > 0 AND seq < head.seq AND runs > 0);
                to_seq := head.seq;
            END IF;
        END IF;
        RETURN NEXT;
        EXIT WHEN name = '' AND previous = '';
        wanted := wanted - 1;
    END LOOP;
END $$;
