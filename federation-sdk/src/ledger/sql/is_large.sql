SELECT pg_relation_size('federation.jobs') + pg_relation_size('federation.job_costs') > 32e6
