SELECT pg_advisory_xact_lock(hashtextextended('federation:submit:' || $1, 0))
