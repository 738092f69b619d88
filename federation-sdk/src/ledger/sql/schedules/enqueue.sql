UPDATE federation.schedules SET last_job = federation.enqueue(queue, payload)
WHERE name = $1 RETURNING last_job
