-- Pilots and reruns. specs/ledger.md has the design.

ALTER TABLE federation.batches
    -- Set during a pilot: how many records wait for its end.
    ADD pilot_rest bigint,
    -- Set in a rerun: the batch and the stage that it was asked for.
    ADD rerun_of text,
    ADD rerun_from text,
    -- The first batch in a line of reruns. Their jobs take their ids from its name, so that they can be compared.
    ADD origin text;

-- The records that a pilot has drawn.
CREATE TABLE federation.pilot_records (batch_id bigint NOT NULL, id uuid NOT NULL, PRIMARY KEY (batch_id, id));

-- A rerun's own copy of the steps that it may reuse.
CREATE TABLE federation.inherited_steps (
    batch_id bigint NOT NULL,
    id uuid NOT NULL,
    digest uuid NOT NULL,
    queue text NOT NULL,
    name text NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY (batch_id, id, digest)
);
CREATE INDEX inherited_by_digest ON federation.inherited_steps (batch_id, digest, queue);

-- How the call was limited, for a pilot's quote.
ALTER TABLE federation.job_costs ADD limit_name text, ADD units float8;
