-- Stores state $3 of limit $1 and key $2 as version $4, if version $5 is still there. It is kept for $6 seconds.
INSERT INTO federation.limit_states AS last (name, key, state, version, expires_at)
VALUES ($1, $2, $3, $4, now() + make_interval(secs => $6))
ON CONFLICT (name, key) DO UPDATE SET state = $3, version = $4, written_at = now(), expires_at = excluded.expires_at
WHERE last.version = $5 RETURNING true
