-- A node of another format cannot write its row here. One that was frozen or cut off during the migration therefore
-- gets no lease, and sends nothing.
DROP TABLE nodes;
CREATE TABLE nodes (
    id         INTEGER PRIMARY KEY,
    expires_at INTEGER NOT NULL,
    key_id     INTEGER NOT NULL,
    format     INTEGER NOT NULL CHECK (format = 3)
) STRICT;
