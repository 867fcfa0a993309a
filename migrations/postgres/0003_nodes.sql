-- A node of another format cannot write its row here. One that was frozen or cut off during the migration therefore
-- gets no lease, and sends nothing.
DROP TABLE nodes;
CREATE TABLE nodes (
    id         bigint PRIMARY KEY,
    expires_at bigint NOT NULL,
    key_id     bigint NOT NULL,
    format     bigint NOT NULL CHECK (format = 3)
);
