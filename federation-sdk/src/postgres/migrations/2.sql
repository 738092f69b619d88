-- Every default is a constant, so no table is rewritten.
ALTER TABLE federation.jobs
    -- The epoch in which the job got the payload that it has now.
    ADD COLUMN payload_epoch integer NOT NULL DEFAULT 1,
    -- The run that holds the lease.
    ADD COLUMN run uuid,
    -- What the job's message says, so that a job that is sent again goes on from there.
    ADD COLUMN attempt bigint NOT NULL DEFAULT 1,
    ADD COLUMN crashes bigint NOT NULL DEFAULT 0,
    ADD COLUMN not_before timestamptz;

ALTER TABLE federation.job_bodies ADD COLUMN tracestate text;

-- When each dead-letter queue was last searched for jobs that no worker recorded as dead.
CREATE TABLE federation.dlq_scans (
    domain text PRIMARY KEY,
    -- The queue's length less the ledger's dead jobs. A change calls for a new search.
    surplus bigint NOT NULL,
    scanned_at timestamptz NOT NULL,
    not_before timestamptz NOT NULL
);
