-- The index of the audit log, which index.go writes in the background. Each row here is a full block of entries, with
-- the range of their times.
CREATE TABLE audit_blocks (
    block    SERIAL_KEY,
    earliest BIGINT NOT NULL,
    latest   BIGINT NOT NULL
);

-- Which entries of a block have which values. The id is made of the block and the bucket, so rows are only appended.
CREATE TABLE audit_buckets (
    id       SERIAL_KEY,
    postings BYTES NOT NULL
);

-- Work that succeeds never enters this index.
CREATE INDEX delegations_unsuccessful ON delegations (status, seq)
    WHERE status NOT IN ('PENDING', 'RUNNING', 'SUCCESS');
