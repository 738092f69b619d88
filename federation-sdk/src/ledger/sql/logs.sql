SELECT attempt::bigint, outcome, ended_at, output AS bytes FROM federation.logs WHERE (batch_id, id) = ($1, $2) ORDER BY ended_at
