-- This runs at every boot, and is not listed in _sqlx_migrations: release 0.1.0 refuses
-- to start if that table names a migration that it does not know.

-- Why the SMTP server takes no email, for every process to see. It has at most one row.
CREATE TABLE IF NOT EXISTS email_outage (
    is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row),
    cause text NOT NULL,
    last_tried_at timestamptz NOT NULL DEFAULT now()
);
