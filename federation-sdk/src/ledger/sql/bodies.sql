-- The bodies of the first of the jobs $2 of batch $1, up to about $3 bytes. `n` counts from 1.
SELECT id, n, body FROM (
    SELECT id, n, body, sum(octet_length(body)) OVER (ROWS UNBOUNDED PRECEDING) - octet_length(body) AS bytes_before
    FROM unnest($2::uuid[]) WITH ORDINALITY AS given (id, n), LATERAL (
        SELECT body FROM federation.job_bodies WHERE (batch_id, id) = ($1, given.id) LIMIT 1
    ) AS stored
) AS sized WHERE bytes_before < $3
