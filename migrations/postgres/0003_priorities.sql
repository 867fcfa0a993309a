-- Which of its lane's requests a job's next one is among: 0 a cancel, 1 a download, 2 a poll, 3 a later step or try on
-- the way to the submit, 4 a job's first request.
ALTER TABLE schedule ADD COLUMN priority bigint NOT NULL DEFAULT 2;
-- A job that downloads from another host waits in that host's lane. home is then the lane of its own upstream.
ALTER TABLE schedule ADD COLUMN home text COLLATE "C";

DROP INDEX schedule_by_wake;
UPDATE schedule SET priority = CASE jobs.state WHEN 'submitting' THEN 4 WHEN 'fetching' THEN 1 ELSE 0 END
FROM jobs WHERE jobs.id = schedule.id AND schedule.due_at IS NOT NULL AND jobs.state <> 'polling';
-- With home in it, an upstream's jobs are counted from the index alone.
CREATE INDEX schedule_by_wake ON schedule (lane, priority, wake_at, id, home) WHERE wake_at IS NOT NULL;
CREATE INDEX schedule_by_home ON schedule (home) WHERE home IS NOT NULL AND wake_at IS NOT NULL;
