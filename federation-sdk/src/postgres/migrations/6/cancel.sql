-- A cancel marks one job. That takes effect for all its descendants at once, because whatever
-- starts or shows a job asks `is_under_cancel`. Upkeep then marks them, a page at a time.

-- Whether a job, or an ancestor, has a cancel that is still being passed down. A key can give an
-- ancestor's id to a later job, so the order of the rows rules out a cycle.
CREATE FUNCTION federation.is_under_cancel(batch bigint, job uuid, tree uuid) RETURNS boolean
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    newer_seq bigint;
BEGIN
    WHILE job IS NOT NULL LOOP
        PERFORM FROM federation.cancels WHERE (batch_id, root, id) = (batch, tree, job);
        IF FOUND THEN
            RETURN true;
        END IF;
        SELECT CASE WHEN newer_seq IS NULL OR seq < newer_seq THEN parent END, seq INTO job, newer_seq
        FROM federation.jobs WHERE (batch_id, id) = (batch, job);
    END LOOP;
    RETURN false;
END $$;

-- Each job, with whether it or an ancestor is cancelled, and its state as users see it.
CREATE VIEW federation.job_states AS
SELECT *, CASE WHEN state IN ('done', 'dead', 'cancelled', 'sent') THEN state
               WHEN state = 'running' AND lease_until > now() THEN state
               WHEN is_cancelled OR (SELECT cancelled_at FROM federation.batches WHERE id = j.batch_id) IS NOT NULL
                   THEN 'cancelled'
               ELSE 'pending' END AS public_state
FROM (
    SELECT *, CASE WHEN cancelled_at IS NOT NULL THEN true
                   WHEN root IS NULL THEN false
                   WHEN (SELECT true FROM federation.cancels c WHERE (c.batch_id, c.root) = (j.batch_id, j.root) LIMIT 1)
                       THEN federation.is_under_cancel(batch_id, parent, root)
                   ELSE false END AS is_cancelled
    FROM federation.jobs j
) AS j;

-- Marks one job that the caller has locked. A dead job stays dead, and a running one runs until
-- its worker has stopped it. Only a job that has been started can have children.
CREATE FUNCTION federation.mark_cancelled(batch bigint, job uuid) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE federation.jobs
    SET cancelled_at = clock_timestamp(),
        state = CASE WHEN state = 'dead' OR lease_until > clock_timestamp() THEN state ELSE 'cancelled' END,
        finished_at = CASE WHEN state = 'dead' OR lease_until > clock_timestamp() THEN finished_at ELSE clock_timestamp() END
    WHERE (batch_id, id) = (batch, job) AND state NOT IN ('done', 'cancelled', 'sent') AND cancelled_at IS NULL;
    INSERT INTO federation.cancels
    SELECT batch_id, coalesce(root, id), id, seq FROM federation.jobs
    WHERE (batch_id, id) = (batch, job) AND (runs > 0 OR state = 'sent')
    ON CONFLICT DO NOTHING;
END $$;

-- A job and its descendants.
CREATE FUNCTION federation.tree(batch bigint, job uuid)
RETURNS TABLE (id uuid, is_open boolean) LANGUAGE sql STABLE AS $$
    WITH RECURSIVE tree AS (
        SELECT id, seq, state, cancelled_at, runs FROM federation.jobs WHERE (batch_id, id) = (batch, job)
        UNION ALL
        SELECT child.* FROM tree, LATERAL (
            SELECT id, seq, state, cancelled_at, runs FROM federation.jobs
            WHERE batch_id = batch AND parent = tree.id AND seq > tree.seq ORDER BY seq
        ) AS child WHERE tree.runs > 0 OR tree.state = 'sent'
    )
    SELECT id, state NOT IN ('done', 'dead', 'cancelled', 'sent') AND cancelled_at IS NULL FROM tree
$$;

-- Returns how many jobs it cancelled or asked to stop, or NULL if the ledger has no such job.
-- The settings keep it on the indexes, whatever the statistics say of a table that was just filled.
CREATE OR REPLACE FUNCTION federation.cancel(id uuid, batch text DEFAULT NULL) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
    batches bigint[] := ARRAY(
        SELECT b.id FROM federation.batches b, LATERAL (
            SELECT FROM federation.jobs WHERE batch_id = b.id AND id = cancel.id LIMIT 1
        ) AS j WHERE cancel.batch IS NULL OR b.name = cancel.batch ORDER BY b.id
    );
    in_batch bigint;
    job record;
    total bigint;
BEGIN
    IF cardinality(array_remove(batches, 0::bigint)) > 1 THEN
        RAISE cardinality_violation USING MESSAGE = format('job %s is in several batches, so name one', id);
    END IF;
    FOREACH in_batch IN ARRAY batches LOOP
        -- A run that is adding a child holds this row, so it has either committed or will see the mark.
        SELECT state, cancelled_at, coalesce(root, id) AS root INTO job
        FROM federation.jobs WHERE (batch_id, id) = (in_batch, cancel.id) FOR UPDATE;
        total := coalesce(total, 0);
        CONTINUE WHEN NOT FOUND OR federation.is_under_cancel(in_batch, cancel.id, job.root);
        total := total + (SELECT count(*) FROM federation.tree(in_batch, cancel.id) WHERE is_open);
        PERFORM federation.mark_cancelled(in_batch, cancel.id);
        INSERT INTO federation.events (batch_id, id, what, worker)
        SELECT batch_id, id, CASE state WHEN 'cancelled' THEN state ELSE 'cancel_requested' END,
               coalesce(nullif(current_setting('federation.actor', true), ''), session_user)
        FROM federation.jobs
        WHERE (batch_id, id) = (in_batch, cancel.id) AND cancelled_at IS DISTINCT FROM job.cancelled_at;
    END LOOP;
    RETURN total;
END $$;
