-- The directory that was published last. There is one row, or none before the first publication.
CREATE TABLE directory (
    id            INTEGER PRIMARY KEY,
    version       BIGINT NOT NULL,
    -- JSON: the apps of a protocol.Directory.
    apps          BYTES  NOT NULL,
    digest        TEXT   NOT NULL,
    -- Replicas whose file has these apps keep raising this number.
    confirmations BIGINT NOT NULL
);

-- The digests of recent directories, by which a replica sees that its file has been replaced by a newer one.
CREATE TABLE directory_history (
    digest  TEXT PRIMARY KEY,
    version BIGINT NOT NULL
);

-- When each process of a sidecar was last heard from.
CREATE TABLE presence (
    app_id            TEXT   NOT NULL,
    -- Empty for the row that covers the app's messages other than watches.
    process           TEXT   NOT NULL,
    version           TEXT   NOT NULL,
    -- -1 for a process that has no use for a directory.
    directory_version BIGINT NOT NULL,
    -- The public keys of the app and of governance from which the watch's key was derived. Empty for a shared key.
    public_key        TEXT   NOT NULL,
    governance_key    TEXT   NOT NULL,
    heard_at          BIGINT NOT NULL,
    -- The process counts as watching until this time.
    live_until        BIGINT NOT NULL,
    PRIMARY KEY (app_id, process)
);
