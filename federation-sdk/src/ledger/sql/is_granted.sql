-- Whether role $1 may enqueue jobs and look them up.
SELECT has_schema_privilege($1::name, 'federation', 'USAGE')
   AND has_function_privilege($1::name, 'federation.enqueue'::regproc, 'EXECUTE')
   AND has_table_privilege($1::name, 'federation.job_status', 'SELECT')
