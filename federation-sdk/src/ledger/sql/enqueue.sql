-- Enqueues a job for each JSON object of arguments in $1. `Jobs::ENQUEUE_SQL` reads the same object.
SELECT federation.enqueue(a->>'queue', a->'payload', a->>'key',
    coalesce((a->>'run_at')::timestamptz, clock_timestamp() + (a->>'delay')::interval),
    a->>'priority', a->>'batch', (a->>'unique_for')::interval, a->>'partition')
FROM unnest($1::text[]::jsonb[]) WITH ORDINALITY AS given (a, n) ORDER BY n
