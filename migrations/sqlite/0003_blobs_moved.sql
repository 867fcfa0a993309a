-- What is left in them belongs to no part and no file.
DROP TABLE chunks;
DROP TABLE file_chunks;
ALTER TABLE parts DROP COLUMN chunks;
