-- Lets records of batch $1 run, drawn at random, until its pilot has $2.
WITH held AS MATERIALIZED (
    SELECT id, coalesce(root, id) AS record FROM federation.jobs
    WHERE batch_id = $1 AND waits_for = 'pilot' AND state IN ('scheduled', 'waiting')
), records AS MATERIALIZED (
    SELECT DISTINCT record FROM held
), drawn AS (
    INSERT INTO federation.pilot_records SELECT $1, record FROM records ORDER BY random()
    LIMIT greatest(0, $2 - (SELECT count(*) FROM federation.pilot_records WHERE batch_id = $1))
    ON CONFLICT DO NOTHING RETURNING id
), released AS (
    UPDATE federation.jobs
    SET state = CASE WHEN state = 'scheduled' AND not_before - interval '100 years' <= now() THEN 'ready' ELSE state END,
        waits_for = NULL, not_before = CASE WHEN not_before - interval '100 years' > now() THEN not_before - interval '100 years' END
    WHERE batch_id = $1 AND id = ANY(ARRAY(
        SELECT id FROM held WHERE record IN (TABLE drawn)
        UNION
        -- A record that is drawn may wait for a follow-up that it shares with one that is not.
        SELECT s.id FROM federation.shared_follow_ups s JOIN held USING (id) JOIN federation.jobs j ON (j.batch_id, j.id) = ($1, s.asker)
        WHERE s.batch_id = $1 AND coalesce(j.root, j.id) IN (TABLE drawn)
    ))
)
UPDATE federation.batches SET pilot_rest = nullif((SELECT count(*) FROM records) - (SELECT count(*) FROM drawn), 0) WHERE id = $1
