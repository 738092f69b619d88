INSERT INTO federation.checkpoints (id, payload, value) VALUES ($1, $2, $3)
ON CONFLICT (id) DO UPDATE SET payload = $2, value = $3, saved_at = now()
