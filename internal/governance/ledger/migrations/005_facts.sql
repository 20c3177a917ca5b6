-- What a delegation's REQUEST said that may be personal. A row goes with its delegation, or when its user is erased.
-- The reference makes that so on PostgreSQL even if a replica of the first release does the erasing.
CREATE TABLE facts (
    -- delegations.seq
    seq       SERIAL_KEY,
    user_hash BYTES REFERENCES users (user_hash) ON DELETE CASCADE,
    -- JSON: protocol.Facts, and the salt of their digest in the audit log.
    facts     TEXT,
    salt      TEXT,
    -- JSON: the claims of a verified user.
    claims    BYTES
);
CREATE INDEX facts_by_user ON facts (user_hash) WHERE user_hash IS NOT NULL;

ALTER TABLE audit ADD COLUMN facts_sha256 BYTES;
ALTER TABLE audit ADD COLUMN user_verified BIGINT NOT NULL DEFAULT 0;

-- The part of the delegations, and of their tokens, whose user was verified.
ALTER TABLE usage ADD COLUMN verified BIGINT NOT NULL DEFAULT 0;
ALTER TABLE usage ADD COLUMN verified_tokens BIGINT NOT NULL DEFAULT 0;

-- The labels of all apps from one publication of the directory on. The last row is in force.
CREATE TABLE labels (
    -- The audit entry of the publication.
    seq    SERIAL_KEY,
    -- JSON: ledger.Labels.
    labels BYTES NOT NULL
);

-- The inputs_sha256 that each capability's delegate stated last, and the one before.
CREATE TABLE capability_inputs (
    app_id        TEXT   NOT NULL,
    capability_id TEXT   NOT NULL,
    digest        TEXT   NOT NULL,
    previous      TEXT   NOT NULL,
    changed_at    BIGINT NOT NULL,
    PRIMARY KEY (app_id, capability_id)
);
