ALTER TABLE deliveries RENAME TO old_deliveries;
DROP INDEX deliveries_by_wake;
DROP INDEX deliveries_by_node;
DROP INDEX deliveries_by_state;

-- A request that tells of an event of a job or a group: its webhook or, with that index, an entry of its notify. It is
-- claimed as schedule is. receiver is null where only the record of its tries is kept.
CREATE TABLE deliveries (
    id         INTEGER PRIMARY KEY,
    tenant     TEXT NOT NULL,
    job_id     INTEGER,
    group_id   INTEGER,
    event_id   TEXT NOT NULL,
    type       TEXT NOT NULL,
    notify     INTEGER,
    created_at INTEGER NOT NULL,
    lane       TEXT NOT NULL,
    state      TEXT NOT NULL,
    wake_at    INTEGER,
    due_at     INTEGER,
    node       INTEGER,
    claim      INTEGER,
    failures   INTEGER NOT NULL,
    attempts   TEXT NOT NULL,
    receiver   BLOB, -- sealed
    body       BLOB
) STRICT;
CREATE INDEX deliveries_by_job ON deliveries (job_id) WHERE job_id IS NOT NULL;
CREATE INDEX deliveries_by_group ON deliveries (group_id) WHERE group_id IS NOT NULL;
CREATE INDEX deliveries_by_wake ON deliveries (lane, wake_at) WHERE wake_at IS NOT NULL;
CREATE INDEX deliveries_by_node ON deliveries (node) WHERE node IS NOT NULL;
CREATE INDEX deliveries_by_state ON deliveries (state, tenant, job_id) WHERE state <> 'delivered';
