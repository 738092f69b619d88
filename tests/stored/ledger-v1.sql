-- A ledger of schema version 1, as pg_dump wrote it: one job done, one dead with a checkpoint, one queued and one held.
CREATE SCHEMA federation;
CREATE TABLE federation.batches (
    id bigint NOT NULL,
    name text NOT NULL,
    feed_window integer NOT NULL,
    created_at timestamp with time zone DEFAULT now() NOT NULL,
    CONSTRAINT batches_feed_window_check CHECK ((feed_window > 0))
);
ALTER TABLE federation.batches ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME federation.batches_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE federation.checkpoints (
    id uuid NOT NULL,
    payload uuid NOT NULL,
    value text NOT NULL,
    saved_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE federation.events (
    batch bigint NOT NULL,
    id uuid NOT NULL,
    at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    what text NOT NULL,
    attempt bigint,
    worker text,
    error text
);
CREATE TABLE federation.job_bodies (
    batch bigint NOT NULL,
    id uuid NOT NULL,
    body bytea NOT NULL,
    not_before timestamp with time zone,
    traceparent text
);
CREATE TABLE federation.jobs (
    batch bigint NOT NULL,
    id uuid NOT NULL,
    seq bigint NOT NULL,
    queue text NOT NULL,
    state text DEFAULT 'held'::text NOT NULL,
    epoch integer DEFAULT 1 NOT NULL,
    lease_until timestamp with time zone,
    finished_at timestamp with time zone,
    reason text,
    error text,
    cause text,
    CONSTRAINT jobs_state_check CHECK ((state = ANY (ARRAY['held'::text, 'queued'::text, 'done'::text, 'dead'::text])))
)
WITH (fillfactor='90', autovacuum_vacuum_scale_factor='0.01');
ALTER TABLE federation.jobs ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME federation.jobs_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE federation.migrations (
    version integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);
CREATE TABLE federation.rate_limits (
    name text NOT NULL,
    next_at timestamp with time zone NOT NULL,
    held_until timestamp with time zone DEFAULT '1970-01-01 00:00:00+00'::timestamp with time zone NOT NULL
);
INSERT INTO federation.batches OVERRIDING SYSTEM VALUE VALUES (1, 'stored', 1, '2026-12-25 20:45:50.470662+00');
INSERT INTO federation.checkpoints VALUES ('cb8621c1-e2e6-5c57-9e33-996e27d31794', 'b63b71ed-88bb-59df-a8af-0ff2ac9317f1', '3', '2026-12-25 20:45:50.794751+00');
INSERT INTO federation.events VALUES (1, 'ed458c11-e7c2-5dd3-b7bd-b9ccbd18f33a', '2026-12-25 20:45:50.661892+00', 'started', 1, 'drill-worker@host:7', NULL);
INSERT INTO federation.events VALUES (1, 'ed458c11-e7c2-5dd3-b7bd-b9ccbd18f33a', '2026-12-25 20:45:50.664364+00', 'done', 1, 'drill-worker@host:7', NULL);
INSERT INTO federation.events VALUES (1, 'cb8621c1-e2e6-5c57-9e33-996e27d31794', '2026-12-25 20:45:50.734184+00', 'started', 1, 'drill-worker@host:7', NULL);
INSERT INTO federation.events VALUES (1, 'cb8621c1-e2e6-5c57-9e33-996e27d31794', '2026-12-25 20:45:50.737606+00', 'retry', 1, 'drill-worker@host:7', 'at 1');
INSERT INTO federation.events VALUES (1, 'cb8621c1-e2e6-5c57-9e33-996e27d31794', '2026-12-25 20:45:50.765603+00', 'started', 2, 'drill-worker@host:7', NULL);
INSERT INTO federation.events VALUES (1, 'cb8621c1-e2e6-5c57-9e33-996e27d31794', '2026-12-25 20:45:50.768199+00', 'retry', 2, 'drill-worker@host:7', 'at 2');
INSERT INTO federation.events VALUES (1, 'cb8621c1-e2e6-5c57-9e33-996e27d31794', '2026-12-25 20:45:50.793663+00', 'started', 3, 'drill-worker@host:7', NULL);
INSERT INTO federation.events VALUES (1, 'cb8621c1-e2e6-5c57-9e33-996e27d31794', '2026-12-25 20:45:50.796032+00', 'dead', 3, 'drill-worker@host:7', 'at 3');
INSERT INTO federation.events VALUES (1, '2531af0c-20c8-584a-ae1b-47286c133f23', '2026-12-25 20:45:50.806974+00', 'started', 1, 'drill-worker@host:7', NULL);
INSERT INTO federation.job_bodies VALUES (1, 'ed458c11-e7c2-5dd3-b7bd-b9ccbd18f33a', '\x7b2276223a312c226964223a2265643435386331312d653763322d356464332d623762642d623963636264313866333361222c227175657565223a226472696c6c2e6a6f6273222c22637265617465645f6174223a22323032362d31322d32355432303a34353a35302e3437325a222c227061796c6f6164223a2273756363656564222c22736f75726365223a2266656463746c222c226261746368223a2273746f726564227d', NULL, NULL);
INSERT INTO federation.job_bodies VALUES (1, 'cb8621c1-e2e6-5c57-9e33-996e27d31794', '\x7b2276223a312c226964223a2263623836323163312d653265362d356335372d396533332d393936653237643331373934222c227175657565223a226472696c6c2e6a6f6273222c22637265617465645f6174223a22323032362d31322d32355432303a34353a35302e3437385a222c227061796c6f6164223a7b22636f756e745f746f223a347d2c22736f75726365223a2266656463746c222c226261746368223a2273746f726564227d', NULL, NULL);
INSERT INTO federation.job_bodies VALUES (1, '2531af0c-20c8-584a-ae1b-47286c133f23', '\x7b2276223a312c226964223a2232353331616630632d323063382d353834612d616531622d343732383663313333663233222c227175657565223a226472696c6c2e6a6f6273222c22637265617465645f6174223a22323032362d31322d32355432303a34353a35302e3437385a222c227061796c6f6164223a7b2261776169745f666c6167223a22676f227d2c22736f75726365223a2266656463746c222c226261746368223a2273746f726564227d', NULL, NULL);
INSERT INTO federation.job_bodies VALUES (1, '9423242e-ba1f-5c57-bfb8-8d8749accb7e', '\x7b2276223a312c226964223a2239343233323432652d626131662d356335372d626662382d386438373439616363623765222c227175657565223a226472696c6c2e6a6f6273222c22637265617465645f6174223a22323032362d31322d32355432303a34353a35302e3437385a222c227061796c6f6164223a2273756363656564222c22736f75726365223a2266656463746c222c226261746368223a2273746f726564227d', NULL, NULL);
INSERT INTO federation.jobs OVERRIDING SYSTEM VALUE VALUES (1, '9423242e-ba1f-5c57-bfb8-8d8749accb7e', 4, 'drill.jobs', 'held', 1, NULL, NULL, NULL, NULL, NULL);
INSERT INTO federation.jobs OVERRIDING SYSTEM VALUE VALUES (1, 'ed458c11-e7c2-5dd3-b7bd-b9ccbd18f33a', 1, 'drill.jobs', 'done', 1, NULL, '2026-12-25 20:45:50.66391+00', NULL, NULL, NULL);
INSERT INTO federation.jobs OVERRIDING SYSTEM VALUE VALUES (1, 'cb8621c1-e2e6-5c57-9e33-996e27d31794', 2, 'drill.jobs', 'dead', 1, NULL, '2026-12-25 20:45:50.79566+00', 'exhausted', 'at 3', '5fc95be3');
INSERT INTO federation.jobs OVERRIDING SYSTEM VALUE VALUES (1, '2531af0c-20c8-584a-ae1b-47286c133f23', 3, 'drill.jobs', 'queued', 1, '2026-12-24 20:46:05.806384+00', NULL, NULL, NULL, NULL);
INSERT INTO federation.migrations VALUES (1, '2026-12-25 20:45:50.427704+00');
SELECT pg_catalog.setval('federation.batches_id_seq', 1, true);
SELECT pg_catalog.setval('federation.jobs_seq_seq', 4, true);
ALTER TABLE ONLY federation.batches
    ADD CONSTRAINT batches_name_key UNIQUE (name);
ALTER TABLE ONLY federation.batches
    ADD CONSTRAINT batches_pkey PRIMARY KEY (id);
ALTER TABLE ONLY federation.checkpoints
    ADD CONSTRAINT checkpoints_pkey PRIMARY KEY (id);
ALTER TABLE ONLY federation.job_bodies
    ADD CONSTRAINT job_bodies_pkey PRIMARY KEY (batch, id);
ALTER TABLE ONLY federation.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (batch, id);
ALTER TABLE ONLY federation.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY federation.rate_limits
    ADD CONSTRAINT rate_limits_pkey PRIMARY KEY (name);
CREATE INDEX events_of_job ON federation.events USING btree (batch, id);
CREATE INDEX jobs_dead ON federation.jobs USING btree (batch, cause) WHERE (state = 'dead'::text);
CREATE INDEX jobs_held ON federation.jobs USING btree (batch, queue, seq) WHERE (state = 'held'::text);
CREATE INDEX jobs_queued ON federation.jobs USING btree (batch, queue) WHERE (state = 'queued'::text);
