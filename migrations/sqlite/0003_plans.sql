-- Every row has today's form, and every job is indexed.
ALTER TABLE schedule DROP COLUMN version;
DROP INDEX jobs_to_index;

-- What alike jobs of one tenant share. uses is how many jobs have this plan.
CREATE TABLE plans (
    digest BLOB PRIMARY KEY,
    uses   INTEGER NOT NULL,
    sealed BLOB NOT NULL -- sealed
) STRICT;

-- A job's prepare steps and its submit, which are not read while it polls or downloads.
-- With a blob_id they are in that blob, and the column sealed has only its size and its key.
CREATE TABLE starts (
    job_id  INTEGER PRIMARY KEY,
    blob_id INTEGER,
    sealed  BLOB NOT NULL -- sealed
) STRICT;

-- The next step leaves in inputs only what is the job's own. spec_bytes is the size of that and the plan.
ALTER TABLE jobs RENAME COLUMN spec TO inputs;
ALTER TABLE jobs ADD COLUMN plan_digest BLOB;
ALTER TABLE jobs ADD COLUMN spec_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN start_bytes INTEGER NOT NULL DEFAULT 0;

-- The reply to a prepare step often holds a session's token. Its body is here, and the column body is empty.
ALTER TABLE replies ADD COLUMN sealed_body BLOB; -- sealed
