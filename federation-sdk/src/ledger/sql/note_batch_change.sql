INSERT INTO federation.batch_changes (batch_id) VALUES ($1)
