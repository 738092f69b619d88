SELECT name, queue, cron, zone, payload::text, overlap, paused, next_at, error, now(),
       (SELECT count(*) FILTER (WHERE job IS NULL) = 3 FROM (
            SELECT job FROM federation.schedule_ticks WHERE schedule = name ORDER BY seq DESC LIMIT 3
        ) AS latest) AS is_skipping
FROM federation.schedules WHERE name = $1 OR $1 IS NULL ORDER BY name
