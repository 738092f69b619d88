SELECT id, created_at, paused, cancelled_at IS NOT NULL AS is_cancelled, cost::float8, budget::float8, max_dead, pilot_rest, origin,
       CASE WHEN paused = 'budget' AND cost < budget THEN refused_estimate::float8 END AS refused_estimate
FROM federation.batches WHERE name = $1
