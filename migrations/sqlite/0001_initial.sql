-- Times are microseconds since the Unix epoch. Sealed columns are encrypted with the secret key.

-- What jobs are looked up by. A row changes only with the job's state.
CREATE TABLE jobs (
    id          INTEGER PRIMARY KEY,
    salt        INTEGER NOT NULL,
    tenant      TEXT NOT NULL,
    upstream    TEXT NOT NULL,
    state       TEXT NOT NULL,
    error_code  TEXT,
    deadline_at INTEGER,
    finished_at INTEGER,
    idempotency BLOB,
    fingerprint BLOB,
    shown       TEXT NOT NULL,
    spec        BLOB NOT NULL -- sealed
) STRICT;
CREATE INDEX jobs_by_tenant ON jobs (tenant);
CREATE INDEX jobs_by_state ON jobs (tenant, state);
CREATE INDEX jobs_by_upstream ON jobs (tenant, upstream);
CREATE INDEX jobs_by_error ON jobs (tenant, error_code) WHERE error_code IS NOT NULL;
CREATE INDEX jobs_by_deadline ON jobs (tenant, upstream, deadline_at) WHERE deadline_at IS NOT NULL;
CREATE INDEX jobs_by_finish ON jobs (finished_at) WHERE finished_at IS NOT NULL;
CREATE UNIQUE INDEX jobs_by_idempotency ON jobs (idempotency) WHERE idempotency IS NOT NULL;

-- The row that each request rewrites. wake_at is due_at while no node has claimed the job, and null while one has,
-- so that a claimed job's writes touch no index.
CREATE TABLE schedule (
    id       INTEGER PRIMARY KEY,
    version  INTEGER NOT NULL,
    lane     TEXT NOT NULL,
    queued   INTEGER NOT NULL,
    wake_at  INTEGER,
    due_at   INTEGER,
    node     INTEGER,
    claim    INTEGER,
    progress BLOB NOT NULL -- sealed
) STRICT;
CREATE INDEX schedule_by_wake ON schedule (lane, wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX schedule_by_node ON schedule (node) WHERE node IS NOT NULL;
CREATE INDEX schedule_queue ON schedule (lane) WHERE queued = 1;

CREATE TABLE labels (
    job_id INTEGER NOT NULL,
    label  BLOB NOT NULL, -- a digest of the tenant and name:value
    PRIMARY KEY (job_id, label)
) STRICT, WITHOUT ROWID;
CREATE INDEX labels_by_label ON labels (label, job_id);

CREATE TABLE replies (
    job_id INTEGER NOT NULL,
    slot   INTEGER NOT NULL,
    head   BLOB NOT NULL, -- sealed
    body   BLOB NOT NULL,
    PRIMARY KEY (job_id, slot)
) STRICT;

-- Older steps, a page to a row. The latest are in schedule.progress.
CREATE TABLE history (
    job_id    INTEGER NOT NULL,
    last_step INTEGER NOT NULL,
    page      TEXT NOT NULL,
    PRIMARY KEY (job_id, last_step)
) STRICT;

-- A part's bytes are the chunks of its upload, then its tail. Its row appears once they are all there.
CREATE TABLE parts (
    job_id      INTEGER NOT NULL,
    entry       INTEGER NOT NULL,
    item        INTEGER NOT NULL,
    page        INTEGER NOT NULL,
    upload      INTEGER NOT NULL,
    chunks      INTEGER NOT NULL,
    size        INTEGER NOT NULL,
    description TEXT NOT NULL,
    tail        BLOB NOT NULL,
    PRIMARY KEY (job_id, entry, item, page)
) STRICT;

CREATE TABLE chunks (
    job_id INTEGER NOT NULL,
    upload INTEGER NOT NULL,
    number INTEGER NOT NULL,
    data   BLOB NOT NULL,
    PRIMARY KEY (job_id, upload, number)
) STRICT;

-- The webhook of each job's latest ending, under the job's id. It is claimed as schedule is.
CREATE TABLE deliveries (
    id         INTEGER PRIMARY KEY,
    version    INTEGER NOT NULL,
    tenant     TEXT NOT NULL,
    lane       TEXT NOT NULL,
    state      TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    wake_at    INTEGER,
    due_at     INTEGER,
    node       INTEGER,
    claim      INTEGER,
    record     TEXT NOT NULL,
    receiver   BLOB NOT NULL, -- sealed
    body       BLOB NOT NULL
) STRICT;
CREATE INDEX deliveries_by_wake ON deliveries (lane, wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX deliveries_by_node ON deliveries (node) WHERE node IS NOT NULL;
CREATE INDEX deliveries_by_state ON deliveries (state, tenant) WHERE state <> 'delivered';

CREATE TABLE past_deliveries (
    job_id     INTEGER NOT NULL,
    created_at INTEGER NOT NULL,
    state      TEXT NOT NULL,
    record     TEXT NOT NULL
) STRICT;
CREATE INDEX past_deliveries_by_job ON past_deliveries (job_id);

-- idle_at is when the row may go: null while it has limits.
CREATE TABLE upstreams (
    lane       TEXT PRIMARY KEY,
    limits     TEXT NOT NULL,
    pace       TEXT NOT NULL,
    changed_at INTEGER NOT NULL,
    idle_at    INTEGER
) STRICT;
CREATE INDEX upstreams_by_change ON upstreams (changed_at);

CREATE TABLE credentials (
    tenant TEXT NOT NULL,
    name   TEXT NOT NULL,
    fields BLOB NOT NULL, -- sealed
    PRIMARY KEY (tenant, name)
) STRICT;

CREATE TABLE signing_secrets (
    tenant  TEXT PRIMARY KEY,
    secrets BLOB NOT NULL -- sealed
) STRICT;

CREATE TABLE nodes (
    id         INTEGER PRIMARY KEY,
    expires_at INTEGER NOT NULL
) STRICT;

-- One sealed row, by which a wrong secret key is known at the start.
CREATE TABLE key_check (
    sealed BLOB NOT NULL
) STRICT;
