-- Times are microseconds since the Unix epoch. Sealed columns are encrypted with the secret key.

-- What jobs are looked up by. A row changes only with the job's state.
CREATE TABLE jobs (
    id          bigint PRIMARY KEY,
    salt        bigint NOT NULL,
    tenant      text COLLATE "C" NOT NULL,
    upstream    text COLLATE "C" NOT NULL,
    state       text COLLATE "C" NOT NULL,
    error_code  text COLLATE "C",
    deadline_at bigint,
    finished_at bigint,
    idempotency bytea,
    fingerprint bytea,
    shown       text NOT NULL,
    spec        bytea NOT NULL -- sealed
);
CREATE INDEX jobs_by_tenant ON jobs (tenant, id);
CREATE INDEX jobs_by_state ON jobs (tenant, state, id);
CREATE INDEX jobs_by_upstream ON jobs (tenant, upstream, id);
CREATE INDEX jobs_by_error ON jobs (tenant, error_code, id) WHERE error_code IS NOT NULL;
CREATE INDEX jobs_by_deadline ON jobs (tenant, upstream, deadline_at) WHERE deadline_at IS NOT NULL;
CREATE INDEX jobs_by_finish ON jobs (finished_at) WHERE finished_at IS NOT NULL;
CREATE UNIQUE INDEX jobs_by_idempotency ON jobs (idempotency) WHERE idempotency IS NOT NULL;

-- The row that each request rewrites. wake_at is due_at while no node has claimed the job, and null while one has,
-- so that a claimed job's writes touch no index.
CREATE TABLE schedule (
    id       bigint PRIMARY KEY,
    version  bigint NOT NULL,
    lane     text COLLATE "C" NOT NULL,
    queued   bigint NOT NULL,
    wake_at  bigint,
    due_at   bigint,
    node     bigint,
    claim    bigint,
    progress bytea NOT NULL -- sealed
);
CREATE INDEX schedule_by_wake ON schedule (lane, wake_at, id) WHERE wake_at IS NOT NULL;
CREATE INDEX schedule_by_node ON schedule (node) WHERE node IS NOT NULL;
CREATE INDEX schedule_queue ON schedule (lane, id) WHERE queued = 1;

CREATE TABLE labels (
    job_id bigint NOT NULL,
    label  bytea NOT NULL, -- a digest of the tenant and name:value
    PRIMARY KEY (job_id, label)
);
CREATE INDEX labels_by_label ON labels (label, job_id);

CREATE TABLE replies (
    job_id bigint NOT NULL,
    slot   bigint NOT NULL,
    head   bytea NOT NULL, -- sealed
    body   bytea NOT NULL,
    PRIMARY KEY (job_id, slot)
);

-- Older steps, a page to a row. The latest are in schedule.progress.
CREATE TABLE history (
    job_id    bigint NOT NULL,
    last_step bigint NOT NULL,
    page      text NOT NULL,
    PRIMARY KEY (job_id, last_step)
);

-- A part's bytes are the chunks of its upload, then its tail. Its row appears once they are all there.
CREATE TABLE parts (
    job_id      bigint NOT NULL,
    entry       bigint NOT NULL,
    item        bigint NOT NULL,
    page        bigint NOT NULL,
    upload      bigint NOT NULL,
    chunks      bigint NOT NULL,
    size        bigint NOT NULL,
    description text NOT NULL,
    tail        bytea NOT NULL,
    PRIMARY KEY (job_id, entry, item, page)
);

CREATE TABLE chunks (
    job_id bigint NOT NULL,
    upload bigint NOT NULL,
    number bigint NOT NULL,
    data   bytea NOT NULL,
    PRIMARY KEY (job_id, upload, number)
);

-- The webhook of each job's latest ending, under the job's id. It is claimed as schedule is.
CREATE TABLE deliveries (
    id         bigint PRIMARY KEY,
    version    bigint NOT NULL,
    tenant     text COLLATE "C" NOT NULL,
    lane       text COLLATE "C" NOT NULL,
    state      text COLLATE "C" NOT NULL,
    created_at bigint NOT NULL,
    wake_at    bigint,
    due_at     bigint,
    node       bigint,
    claim      bigint,
    record     text NOT NULL,
    receiver   bytea NOT NULL, -- sealed
    body       bytea NOT NULL
);
CREATE INDEX deliveries_by_wake ON deliveries (lane, wake_at, id) WHERE wake_at IS NOT NULL;
CREATE INDEX deliveries_by_node ON deliveries (node) WHERE node IS NOT NULL;
CREATE INDEX deliveries_by_state ON deliveries (state, tenant, id) WHERE state <> 'delivered';

CREATE TABLE past_deliveries (
    job_id     bigint NOT NULL,
    created_at bigint NOT NULL,
    state      text COLLATE "C" NOT NULL,
    record     text NOT NULL
);
CREATE INDEX past_deliveries_by_job ON past_deliveries (job_id);

-- idle_at is when the row may go: null while it has limits.
CREATE TABLE upstreams (
    lane       text COLLATE "C" PRIMARY KEY,
    limits     text NOT NULL,
    pace       text NOT NULL,
    changed_at bigint NOT NULL,
    idle_at    bigint
);
CREATE INDEX upstreams_by_change ON upstreams (changed_at);

CREATE TABLE credentials (
    tenant text COLLATE "C" NOT NULL,
    name   text COLLATE "C" NOT NULL,
    fields bytea NOT NULL, -- sealed
    PRIMARY KEY (tenant, name)
);

CREATE TABLE signing_secrets (
    tenant  text COLLATE "C" PRIMARY KEY,
    secrets bytea NOT NULL -- sealed
);

CREATE TABLE nodes (
    id         bigint PRIMARY KEY,
    expires_at bigint NOT NULL
);

-- One sealed row, by which a wrong secret key is known at the start.
CREATE TABLE key_check (
    sealed bytea NOT NULL
);

-- These rows are rewritten all the time: leave room to do it in place, and vacuum by count, however large the table.
ALTER TABLE schedule SET (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0);
ALTER TABLE deliveries SET (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0);
ALTER TABLE replies SET (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.05);
ALTER TABLE jobs SET (autovacuum_vacuum_scale_factor = 0.05);
ALTER TABLE upstreams SET (fillfactor = 50);
