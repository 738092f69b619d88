DELETE FROM federation.inherited_steps WHERE batch_id = $1 AND id > $2 AND id <= $3
