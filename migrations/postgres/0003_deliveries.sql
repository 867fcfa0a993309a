ALTER TABLE deliveries RENAME TO old_deliveries;
ALTER INDEX deliveries_pkey RENAME TO old_deliveries_pkey;
DROP INDEX deliveries_by_wake, deliveries_by_node, deliveries_by_state;

-- A request that tells of an event of a job or a group: its webhook or, with that index, an entry of its notify. It is
-- claimed as schedule is. receiver is null where only the record of its tries is kept.
CREATE TABLE deliveries (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    tenant     text COLLATE "C" NOT NULL,
    job_id     bigint,
    group_id   bigint,
    event_id   text NOT NULL,
    type       text NOT NULL,
    notify     bigint,
    created_at bigint NOT NULL,
    lane       text COLLATE "C" NOT NULL,
    state      text COLLATE "C" NOT NULL,
    wake_at    bigint,
    due_at     bigint,
    node       bigint,
    claim      bigint,
    failures   bigint NOT NULL,
    attempts   text NOT NULL,
    receiver   bytea, -- sealed
    body       bytea
);
CREATE INDEX deliveries_by_job ON deliveries (job_id) WHERE job_id IS NOT NULL;
CREATE INDEX deliveries_by_group ON deliveries (group_id) WHERE group_id IS NOT NULL;
CREATE INDEX deliveries_by_wake ON deliveries (lane, wake_at, id) WHERE wake_at IS NOT NULL;
CREATE INDEX deliveries_by_node ON deliveries (node) WHERE node IS NOT NULL;
CREATE INDEX deliveries_by_state ON deliveries (state, tenant, job_id) WHERE state <> 'delivered';
ALTER TABLE deliveries SET (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 10000, autovacuum_vacuum_cost_delay = 0);
