-- The next $4 done jobs of batch $1 after the `seq` $2, in the queues $3 or in any.
SELECT coalesce(array_agg(id ORDER BY seq), '{}') AS ids, max(seq) AS last_seq FROM (
    SELECT id, seq FROM federation.jobs
    WHERE batch_id = $1 AND state = 'done' AND NOT is_withdrawn AND seq > $2 AND (cardinality($3::text[]) = 0 OR queue = ANY($3))
    ORDER BY seq LIMIT $4
) AS next
