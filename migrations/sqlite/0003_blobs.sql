-- A blob is the bytes of a large part, an uploaded file or a large start body. It goes with its job, if it has one.
-- erase_at is null while something names the blob, a time while it is uploaded, and 0 once it is being erased.
-- The last three columns are set while a download is unfinished: which page it is, how fast it comes, and what is
-- needed to go on with it.
CREATE TABLE blobs (
    id         INTEGER PRIMARY KEY,
    tenant     TEXT NOT NULL,
    job_id     INTEGER,
    size       INTEGER NOT NULL,
    erase_at   INTEGER,
    download   TEXT,
    speed      TEXT,
    checkpoint BLOB -- sealed
) STRICT;
CREATE INDEX blobs_by_tenant ON blobs (tenant);
CREATE INDEX blobs_by_job ON blobs (job_id) WHERE job_id IS NOT NULL;
CREATE INDEX blobs_to_erase ON blobs (erase_at, id) WHERE erase_at IS NOT NULL;

-- A chunk's bytes are either in data, or in that object of the storage. size does not count a seal.
CREATE TABLE blob_chunks (
    blob_id INTEGER NOT NULL,
    number  INTEGER NOT NULL,
    size    INTEGER NOT NULL,
    object  INTEGER,
    data    BLOB,
    PRIMARY KEY (blob_id, number)
) STRICT;
CREATE INDEX blob_chunks_by_object ON blob_chunks (object) WHERE object IS NOT NULL;

-- The storage that nodes have agreed on. Its objects are under a name that is made from id.
CREATE TABLE storage (
    only_row   INTEGER PRIMARY KEY CHECK (only_row = 1),
    id         INTEGER NOT NULL,
    url        TEXT NOT NULL,
    checked_at INTEGER NOT NULL
) STRICT;

-- A part's bytes are its blob, then its tail. If the tail is all of them, blob_id only tells versions apart.
ALTER TABLE parts RENAME COLUMN upload TO blob_id;

-- A file has a row only once it is whole.
DELETE FROM files WHERE state <> 'ready';
DROP INDEX files_by_state;
ALTER TABLE files DROP COLUMN state;
ALTER TABLE files RENAME COLUMN changed_at TO uploaded_at;
ALTER TABLE files ADD COLUMN blob_id INTEGER;
CREATE INDEX files_by_age ON files (uploaded_at);
