-- Gives back the reservations of runs that have ended, and deletes the states that have expired.
WITH dead AS (
    DELETE FROM federation.reservations WHERE call = ANY(ARRAY(
        SELECT call FROM federation.reservations r WHERE NOT EXISTS (
            SELECT FROM federation.jobs WHERE (batch_id, id, run, state) = (r.batch_id, r.id, r.run, 'running')
        ) FOR UPDATE SKIP LOCKED
    )) RETURNING batch_id, amount
), expired AS (
    DELETE FROM federation.limit_states WHERE expires_at < now()
)
UPDATE federation.batches SET reserved = reserved - amount
FROM (SELECT batch_id, sum(amount) AS amount FROM dead GROUP BY batch_id) AS freed WHERE id = batch_id
