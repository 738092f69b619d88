CREATE TABLE app_settings (
    key text PRIMARY KEY,
    value text NOT NULL
);

CREATE TABLE email_deliveries (
    id uuid PRIMARY KEY,
    recipient text NOT NULL,
    -- {"subject", "text"}, or {"template", "data"}. It is rendered at each attempt.
    content jsonb NOT NULL,
    status text NOT NULL DEFAULT 'queued' CHECK (status IN ('queued', 'sending', 'sent', 'failed')),
    attempts integer NOT NULL DEFAULT 0,
    -- The backoff: no job may send it sooner.
    not_before timestamptz NOT NULL DEFAULT now(),
    -- When a poller may take it. While sending, this is when the claim expires.
    next_retry_at timestamptz DEFAULT now(),
    -- Whether a job in the broker is meant to send it.
    in_broker boolean NOT NULL DEFAULT false,
    -- How often a poller had to stand in for the broker.
    reconciled integer NOT NULL DEFAULT 0,
    claim uuid,
    last_error text,
    created_at timestamptz NOT NULL DEFAULT now(),
    sent_at timestamptz
);
CREATE INDEX email_deliveries_due ON email_deliveries (next_retry_at) WHERE status IN ('queued', 'sending');
