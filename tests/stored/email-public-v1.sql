-- What vetrix-email 0.1.0 stored in schema public, as pg_dump wrote it: two settings, and five
-- emails (sent, failed, due for a retry, claimed by a killed process, and held by an SMTP outage).
CREATE TABLE public._sqlx_migrations (
    version bigint NOT NULL,
    description text NOT NULL,
    installed_on timestamp with time zone DEFAULT now() NOT NULL,
    success boolean NOT NULL,
    checksum bytea NOT NULL,
    execution_time bigint NOT NULL
);
CREATE TABLE public.app_settings (
    key text NOT NULL,
    value text NOT NULL
);
CREATE TABLE public.email_deliveries (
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
INSERT INTO public._sqlx_migrations VALUES (1, 'deliveries and settings', '2026-12-26 08:27:54.042522+00', true, '\x016f7f15e9ca696bdb746cf39b4bfa2388da48c05ab46f8769ea77c240be3392954832f1a05b8959e11cc618baab6624', 10571157);
INSERT INTO public.app_settings VALUES ('email.broker_retry', 'true');
INSERT INTO public.app_settings VALUES ('email.reconcile_poll_interval', '45s');
INSERT INTO public.email_deliveries VALUES ('01a2b176-b7fe-778a-8d7f-9cc3d70db581', 'user@example.org', '{"text": "Grüße", "subject": "Stored in public"}', 'sent', 1, '2026-12-26 08:27:57.378265+00', NULL, false, 0, NULL, NULL, '2026-12-26 08:27:57.311599+00', '2026-12-26 08:27:57.378265+00');
INSERT INTO public.email_deliveries VALUES ('01a2b176-bbfe-7215-a52f-4c2f93b2c3b0', 'reject@example.org', '{"text": "Grüße", "subject": "Stored in public"}', 'failed', 1, '2026-12-26 08:27:58.387636+00', NULL, false, 0, NULL, 'permanent error (550): no such mailbox', '2026-12-26 08:27:58.334915+00', NULL);
INSERT INTO public.email_deliveries VALUES ('01a2b176-bffc-75c7-a9ca-67d581168eb9', 'later@example.org', '{"text": "Grüße", "subject": "Stored in public"}', 'queued', 1, '2026-12-26 09:27:59.411169+00', '2026-12-26 09:27:59.411169+00', false, 0, NULL, 'transient error (451): try again', '2026-12-26 08:27:59.357046+00', NULL);
INSERT INTO public.email_deliveries VALUES ('01a2b176-c3fb-7250-8e78-9664f7ac44d5', 'hang@example.org', '{"text": "Grüße", "subject": "Stored in public"}', 'sending', 0, '2026-12-26 08:28:00.38042+00', '2026-12-26 08:29:30.384432+00', false, 0, 'c2d03e53-3ccc-4832-9efb-72d46c5fc123', NULL, '2026-12-26 08:28:00.38042+00', NULL);
INSERT INTO public.email_deliveries VALUES ('01a2b176-cc0d-77f2-8122-e87448f71820', 'waiting@example.org', '{"data": {"name": "public"}, "template": "welcome"}', 'queued', 0, '2026-12-26 08:28:02.453158+00', '2026-12-26 08:28:02.453158+00', false, 0, NULL, '127.0.0.1:52067: Connection error: Connection refused (os error 111)', '2026-12-26 08:28:02.446995+00', NULL);
ALTER TABLE ONLY public._sqlx_migrations
    ADD CONSTRAINT _sqlx_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.app_settings
    ADD CONSTRAINT app_settings_pkey PRIMARY KEY (key);
ALTER TABLE ONLY public.email_deliveries
    ADD CONSTRAINT email_deliveries_pkey PRIMARY KEY (id);
CREATE INDEX email_deliveries_due ON public.email_deliveries USING btree (next_retry_at) WHERE (status = ANY (ARRAY['queued'::text, 'sending'::text]));
