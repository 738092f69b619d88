SELECT quote_ident(rolname) FROM pg_roles WHERE rolname::text = $1
