-- The reports of the processes that work on queue $1 with this database.
SELECT report FROM federation.workers WHERE $1 = ANY(queues) AND seen_at > now() - interval '15 s'
