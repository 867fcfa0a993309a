-- Groups are listed newest first. An earlier format did not note when one was declared, so its ending stands in, and
-- one that is still open counts as later than all of those.
ALTER TABLE job_groups ADD COLUMN created_at bigint NOT NULL DEFAULT 0;
UPDATE job_groups SET created_at = coalesce(finished_at, (SELECT max(finished_at) + 1 FROM job_groups), 0);
CREATE INDEX job_groups_by_age ON job_groups (tenant, created_at, id);
