DROP TABLE old_deliveries;
DROP TABLE past_deliveries;

-- A job now notes in its own row that it has progress to tell. The events that were held back are published.
INSERT INTO events (tenant, number, id, type, created_at, job_id, group_name, data)
SELECT h.tenant, f.newest + row_number() OVER (PARTITION BY h.tenant ORDER BY h.due_at, h.job_id), h.event_id,
       'job.progress', h.due_at, h.job_id, h.group_name, h.data
FROM held_progress h JOIN feeds f ON f.tenant = h.tenant COLLATE "C";
UPDATE feeds SET newest = newest + (SELECT count(*) FROM held_progress h WHERE feeds.tenant = h.tenant COLLATE "C");

DELETE FROM deliveries WHERE type = 'job.progress' AND job_id IN (SELECT job_id FROM held_progress);
INSERT INTO deliveries
    (tenant, job_id, event_id, type, created_at, lane, state, wake_at, due_at, failures, attempts, receiver, body)
SELECT tenant, job_id, event_id, 'job.progress', due_at, lane, 'pending', due_at, due_at, 0, '[]', receiver,
       convert_to('{"type":"job.progress","timestamp":"'
           || to_char(timestamp 'epoch' + due_at / 1000 * interval '1 millisecond', 'YYYY-MM-DD"T"HH24:MI:SS.MS"Z"')
           || '","data":' || data || '}', 'UTF8')
FROM held_progress WHERE receiver IS NOT NULL;
DROP TABLE held_progress;
