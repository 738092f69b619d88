INSERT INTO federation.shared_follow_ups (batch_id, asker, id, join_id) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING
