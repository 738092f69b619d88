-- Lets those of the jobs $2 of batch $1 run that wait for the end of its pilot.
UPDATE federation.jobs
SET state = CASE WHEN state = 'scheduled' AND not_before - interval '100 years' <= now() THEN 'ready' ELSE state END,
    waits_for = NULL, not_before = CASE WHEN not_before - interval '100 years' > now() THEN not_before - interval '100 years' END
WHERE batch_id = $1 AND id = ANY($2) AND waits_for = 'pilot' AND state IN ('scheduled', 'waiting')
