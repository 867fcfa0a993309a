-- A claimed job is counted under its own upstream.
DROP INDEX schedule_by_node;
CREATE INDEX schedule_by_node ON schedule (node, (coalesce(home, lane))) WHERE node IS NOT NULL;

-- A small pending reply is here, in the row that its poll writes anyway. It then stands for the one in replies, if any.
ALTER TABLE schedule ADD COLUMN reply_head BLOB; -- sealed
ALTER TABLE schedule ADD COLUMN reply_body BLOB;
