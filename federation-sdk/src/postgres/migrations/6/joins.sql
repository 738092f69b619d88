-- What a last step waits for. specs/ledger.md has the rules.

-- The jobs that a last step waits for and that are not done: its children, their follow-ups and
-- their last steps. An inner join's children are left to its own last step. A dead job that was
-- cancelled counts as cancelled, since it will never run.
CREATE FUNCTION federation.awaited(batch bigint, step uuid)
RETURNS TABLE (id uuid, seq bigint, state text) LANGUAGE sql STABLE AS $$
    WITH RECURSIVE shared (id) AS (
        SELECT id FROM federation.shared_follow_ups WHERE (batch_id, join_id) = (batch, step)
        UNION
        SELECT next.id FROM shared, LATERAL (
            SELECT id FROM federation.jobs WHERE (batch_id, parent) = (batch, shared.id) AND position IS NULL
            UNION ALL
            SELECT id FROM federation.shared_follow_ups WHERE (batch_id, asker) = (batch, shared.id)
        ) AS next
    )
    SELECT id, seq, CASE WHEN state = 'dead' AND cancelled_at IS NOT NULL THEN 'cancelled' ELSE state END
    FROM (
        SELECT id, seq, state, cancelled_at FROM federation.jobs
        WHERE (batch_id, join_id) = (batch, step) AND state <> 'done' AND NOT is_withdrawn
        UNION ALL
        SELECT j.id, j.seq, j.state, j.cancelled_at FROM shared, LATERAL (
            SELECT * FROM federation.jobs WHERE (batch_id, id) = (batch, shared.id) LIMIT 1
        ) AS j
        WHERE j.state <> 'done' AND NOT j.is_withdrawn AND j.join_id IS DISTINCT FROM step
    ) AS member
$$;

-- The same, without an earlier last step that waits for this one in turn, which keys can bring about.
CREATE FUNCTION federation.members(batch bigint, step uuid)
RETURNS TABLE (id uuid, seq bigint, state text) LANGUAGE sql STABLE AS $$
    SELECT * FROM federation.awaited(batch, step) AS member
    WHERE CASE WHEN state = 'waiting' AND seq <= (SELECT seq FROM federation.jobs WHERE (batch_id, id) = (batch, step)) THEN step NOT IN (
        WITH RECURSIVE steps (id) AS (
            SELECT member.id
            UNION SELECT next.id FROM steps, LATERAL federation.awaited(batch, steps.id) AS next WHERE next.state = 'waiting'
        ) TABLE steps
    ) ELSE true END
$$;

-- The members of a last step, and of every join that is nested in it. `blocks` is whether a
-- dead one keeps a last step from running.
CREATE FUNCTION federation.nested_members(batch bigint, step uuid)
RETURNS TABLE (id uuid, seq bigint, state text, blocks boolean) LANGUAGE sql STABLE AS $$
    WITH RECURSIVE steps AS (
        SELECT id, state, join_rule FROM federation.jobs WHERE (batch_id, id) = (batch, step)
        UNION
        SELECT j.* FROM steps, LATERAL (
            SELECT id, state, join_rule FROM federation.jobs
            WHERE (batch_id, join_id) = (batch, steps.id) AND join_rule IS NOT NULL AND NOT is_withdrawn
            UNION ALL
            SELECT j.* FROM federation.members(batch, steps.id) AS member, LATERAL (
                SELECT id, state, join_rule FROM federation.jobs WHERE (batch_id, id) = (batch, member.id) LIMIT 1
            ) AS j WHERE member.state = 'waiting'
        ) AS j
    )
    SELECT m.id, m.seq, m.state, bool_or(steps.state = 'waiting' AND steps.join_rule = 'all_done')
    FROM steps, LATERAL federation.members(batch, steps.id) AS m GROUP BY m.id, m.seq, m.state
$$;

-- What a waiting last step should do now: 'ready', 'cancelled', 'pending', or 'blocked' if only
-- a replay can let it go on. Unless `is_thorough`, one that is blocked by an inner join is 'pending'.
CREATE FUNCTION federation.join_verdict(batch bigint, step uuid, is_thorough boolean) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
    own record;
    parent_state text;
    states text[];
BEGIN
    SELECT seq, parent, join_rule, awaits_parent INTO own FROM federation.jobs WHERE (batch_id, id) = (batch, step);

    -- A last step with no parent waits for its whole batch. Each probe reads the end of one index.
    IF own.parent IS NULL THEN
        IF (SELECT true FROM federation.jobs WHERE batch_id = batch AND state IN ('queued', 'running') ORDER BY queue LIMIT 1)
            OR (SELECT true FROM federation.jobs WHERE batch_id = batch AND state = 'ready' ORDER BY queue DESC LIMIT 1)
            OR (SELECT true FROM federation.batch_changes WHERE batch_id = batch LIMIT 1) THEN
            RETURN 'pending';
        ELSIF (SELECT true FROM federation.jobs WHERE batch_id = batch AND state = 'dead' AND cancelled_at IS NULL ORDER BY cause LIMIT 1) THEN
            RETURN 'blocked';
        ELSIF (SELECT true FROM federation.jobs WHERE batch_id = batch AND state IN ('scheduled', 'waiting') AND id <> step ORDER BY state LIMIT 1) THEN
            RETURN 'pending';
        END IF;
        -- An earlier last step of the batch may have been cancelled, and this one takes its place.
        PERFORM FROM federation.jobs
        WHERE batch_id = batch AND state IN ('dead', 'cancelled') AND NOT is_withdrawn AND (join_rule IS NULL OR parent IS NOT NULL) LIMIT 1;
        RETURN CASE WHEN FOUND THEN 'cancelled' ELSE 'ready' END;
    END IF;

    -- The latest children are the likeliest to be pending, so the cost does not grow with the join.
    IF own.awaits_parent OR (
        SELECT true FROM federation.jobs
        WHERE (batch_id, join_id) = (batch, step) AND state <> 'done' AND NOT is_withdrawn
          AND state NOT IN ('waiting', 'dead', 'cancelled')
        ORDER BY seq DESC LIMIT 1
    ) THEN
        RETURN 'pending';
    END IF;
    SELECT state INTO parent_state FROM federation.jobs WHERE (batch_id, id) = (batch, own.parent) AND seq < own.seq;
    IF parent_state NOT IN ('done', 'sent') THEN
        RETURN CASE parent_state WHEN 'dead' THEN 'blocked' ELSE 'pending' END;
    END IF;

    IF NOT is_thorough AND own.join_rule = 'all_done' THEN
        PERFORM FROM federation.members(batch, step) WHERE state = 'waiting' LIMIT 1;
        IF FOUND THEN
            RETURN 'pending';
        END IF;
    END IF;
    states := ARRAY(
        SELECT DISTINCT CASE WHEN state <> 'waiting' THEN state
                             WHEN federation.join_verdict(batch, id, true) = 'blocked' THEN 'dead'
                             ELSE 'pending' END
        FROM federation.members(batch, step)
    );
    RETURN CASE WHEN NOT states <@ '{dead,cancelled}' THEN 'pending'
                WHEN own.join_rule = 'all_ended' OR states = '{}' THEN 'ready'
                WHEN 'cancelled' = ANY(states) THEN 'cancelled'
                ELSE 'blocked' END;
END $$;

-- A dead job that blocks a waiting last step, once nothing else that it waits for can go on.
CREATE FUNCTION federation.blocker(batch bigint, step uuid) RETURNS uuid
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
    SELECT coalesce(
        (SELECT id FROM federation.nested_members(batch, step) WHERE state = 'dead' AND blocks ORDER BY seq LIMIT 1),
        (SELECT id FROM federation.jobs WHERE (batch_id, id) = (batch, j.parent) AND state = 'dead'),
        (SELECT id FROM federation.jobs WHERE batch_id = batch AND state = 'dead' AND j.parent IS NULL ORDER BY cause LIMIT 1))
    FROM federation.jobs j WHERE (batch_id, id) = (batch, step) AND federation.join_verdict(batch, step, true) = 'blocked'
$$;
