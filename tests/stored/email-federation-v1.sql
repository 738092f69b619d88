-- What vetrix-email 0.1.0 stored in schema federation, as pg_dump wrote it: two settings, and five
-- emails (sent, failed, due for a retry, claimed by a killed process, and held by an SMTP outage).
CREATE SCHEMA federation;
CREATE TABLE federation._sqlx_migrations (
    version bigint NOT NULL,
    description text NOT NULL,
    installed_on timestamp with time zone DEFAULT now() NOT NULL,
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);
CREATE TABLE federation.app_settings (
    key text NOT NULL,
    value text NOT NULL
);
CREATE TABLE federation.email_deliveries (
    id uuid NOT NULL,
    recipient text NOT NULL,
    content jsonb NOT NULL,
    status text DEFAULT 'queued'::text NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    not_before timestamp with time zone DEFAULT now() NOT NULL,
    next_retry_at timestamp with time zone DEFAULT now(),
    in_broker boolean DEFAULT false NOT NULL,
    reconciled integer DEFAULT 0 NOT NULL,
    claim uuid,
    last_error text,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    sent_at timestamp with time zone,
    CONSTRAINT email_deliveries_status_check CHECK ((status = ANY (ARRAY['queued'::text, 'sending'::text, 'sent'::text, 'failed'::text])))
);
INSERT INTO federation._sqlx_migrations VALUES (1, 'deliveries and settings', '2026-12-26 08:28:03.574825+00', true, '\x016f7f15e9ca696bdb746cf39b4bfa2388da48c05ab46f8769ea77c240be3392954832f1a05b8959e11cc618baab6624', 10461311);
INSERT INTO federation.app_settings VALUES ('email.reconcile_poll_interval', '2m');
INSERT INTO federation.app_settings VALUES ('email.retry_poll_interval', '7s');
INSERT INTO federation.email_deliveries VALUES ('01a2b176-dc6f-73bf-9d9c-1bd56af7ade0', 'user@example.org', '{"text": "Grüße", "subject": "Stored in federation"}', 'sent', 1, '2026-12-26 08:28:06.699829+00', NULL, false, 0, NULL, NULL, '2026-12-26 08:28:06.640778+00', '2026-12-26 08:28:06.699829+00');
INSERT INTO federation.email_deliveries VALUES ('01a2b176-e06d-770f-a48a-c7cca5988e2b', 'reject@example.org', '{"text": "Grüße", "subject": "Stored in federation"}', 'failed', 1, '2026-12-26 08:28:07.715761+00', NULL, false, 0, NULL, 'permanent error (550): no such mailbox', '2026-12-26 08:28:07.662292+00', NULL);
INSERT INTO federation.email_deliveries VALUES ('01a2b176-e46c-7659-889d-61351b320b13', 'later@example.org', '{"text": "Grüße", "subject": "Stored in federation"}', 'queued', 1, '2026-12-26 09:28:08.739913+00', '2026-12-26 09:28:08.739913+00', false, 0, NULL, 'transient error (451): try again', '2026-12-26 08:28:08.685349+00', NULL);
INSERT INTO federation.email_deliveries VALUES ('01a2b176-e86a-76c4-bf2e-c05784923ac8', 'hang@example.org', '{"text": "Grüße", "subject": "Stored in federation"}', 'sending', 0, '2026-12-26 08:28:09.707413+00', '2026-12-26 08:29:39.711661+00', false, 0, '8fdc68df-a0fe-4546-9ce7-f272045e5d31', NULL, '2026-12-26 08:28:09.707413+00', NULL);
INSERT INTO federation.email_deliveries VALUES ('01a2b176-f07d-7026-aa3c-3361738b1b26', 'waiting@example.org', '{"data": {"name": "federation"}, "template": "welcome"}', 'queued', 0, '2026-12-26 08:28:11.783052+00', '2026-12-26 08:28:11.783052+00', false, 0, NULL, '127.0.0.1:52067: Connection error: Connection refused (os error 111)', '2026-12-26 08:28:11.775422+00', NULL);
ALTER TABLE ONLY federation._sqlx_migrations
    ADD CONSTRAINT _sqlx_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY federation.app_settings
    ADD CONSTRAINT app_settings_pkey PRIMARY KEY (key);
ALTER TABLE ONLY federation.email_deliveries
    ADD CONSTRAINT email_deliveries_pkey PRIMARY KEY (id);
CREATE INDEX email_deliveries_due ON federation.email_deliveries USING btree (next_retry_at) WHERE (status = ANY (ARRAY['queued'::text, 'sending'::text]));
