-- Returns the id of the batch named $1, which is made if it is new. The lock keeps it from being forgotten.
WITH known AS (
    SELECT id FROM federation.batches WHERE name = $1 FOR KEY SHARE
), made AS (
    -- `federation.enqueue` may make it meanwhile.
    INSERT INTO federation.batches (name) SELECT $1 WHERE NOT EXISTS (SELECT FROM known)
    ON CONFLICT (name) DO UPDATE SET window_size = batches.window_size RETURNING id
)
TABLE known UNION ALL TABLE made
