-- Counts the jobs of batch $1. A row's facts are packed into one number, because every further key
-- of the grouping slows the scan of a large batch. `read/status/counts.rs` unpacks it.
SELECT queue, state,
       CASE WHEN finished_at IS NOT NULL THEN width_bucket(finished_at, (SELECT ARRAY[
                now() - interval '1 day', now() - interval '1 hour', now() - interval '1 minute']))
            WHEN lease_until > now() THEN 4
            WHEN cancelled_at IS NOT NULL THEN 5
            WHEN root IS NOT NULL AND (SELECT true FROM federation.cancels WHERE batch_id = $1 LIMIT 1)
                 AND (parent IN (SELECT id FROM federation.cancels WHERE batch_id = $1) OR is_cancelled) THEN 5
            WHEN not_before > now() THEN CASE waits_for WHEN 'signal' THEN 7 ELSE 6 END ELSE 0 END
       + CASE WHEN join_rule IS NOT NULL THEN 16 WHEN parent IS NOT NULL THEN 8 ELSE 0 END + 32 * is_withdrawn::int::bigint
       + CASE waits_for WHEN 'pilot' THEN 64 WHEN 'retry' THEN 128 ELSE 0 END AS facts,
       count(*) AS jobs, min(seq) AS first_seq,
       date_part('epoch', now() - min(finished_at)) AS age, date_part('epoch', max(not_before) - now()) AS due_in
FROM federation.job_states WHERE batch_id = $1 GROUP BY 1, 2, 3
UNION ALL
-- A last step that has missed a change of its batch has a successor, which upkeep is about to add.
SELECT queue, 'waiting', 16, 1, seq, NULL, NULL FROM federation.jobs
WHERE batch_id = $1 AND id = (SELECT last_step FROM federation.batches WHERE id = $1)
  AND state IN ('running', 'done', 'dead', 'cancelled') AND EXISTS (SELECT FROM federation.batch_changes WHERE batch_id = $1)
