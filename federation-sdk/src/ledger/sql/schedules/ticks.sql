SELECT name, due_at, fired_at, job, job IS NULL AS skipped, (SELECT state FROM federation.job_status WHERE id = job LIMIT 1) AS job_state
FROM unnest($1::text[]) AS name, LATERAL (
    SELECT * FROM federation.schedule_ticks WHERE schedule = name ORDER BY seq DESC LIMIT $2
) AS tick ORDER BY seq DESC
