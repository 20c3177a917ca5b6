-- The audit log's head moves here when work is first suspended or stopped, or a charge is corrected. A release that
-- knows nothing of those then finds no head in audit_head, and so it can answer no REQUEST or VERIFY.
CREATE TABLE moved_head (
    seq         BIGINT NOT NULL,
    hash        TEXT   NOT NULL,
    -- The number of rows in suspensions, so that a decision need not read that table while it is empty.
    suspensions BIGINT NOT NULL
);

-- An empty app, capability_id or user_hash matches everything.
CREATE TABLE suspensions (
    id            TEXT   PRIMARY KEY,
    app           TEXT   NOT NULL,
    capability_id TEXT   NOT NULL,
    user_hash     BYTES,
    operator      TEXT   NOT NULL,
    reason        TEXT   NOT NULL,
    created_at    BIGINT NOT NULL,
    -- 0 if it lasts until it is lifted.
    ends_at       BIGINT NOT NULL
);

-- The audit entries, of a suspension or of an app's removal, whose open work has not all been stopped yet.
CREATE TABLE stop_jobs (
    seq SERIAL_KEY
);

-- The audit entries of what operators did, so that they can be listed without reading the whole log.
CREATE TABLE actions (
    seq SERIAL_KEY
);

-- The orders that sidecars fetch with their watch.
CREATE TABLE stops (
    -- Who must carry out the order. It is empty in the order that asks every app to recheck its tasks.
    app_id        TEXT   NOT NULL,
    seq           BIGINT NOT NULL,
    originator    TEXT   NOT NULL,
    delegation_id TEXT   NOT NULL,
    reason        TEXT   NOT NULL,
    -- After this time the work cannot be running any more, and the order is deleted.
    expires_at    BIGINT NOT NULL,
    PRIMARY KEY (app_id, seq)
);
CREATE INDEX stops_in_order ON stops (seq);
