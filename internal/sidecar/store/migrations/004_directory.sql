-- The last directory that governance sent, so that the sidecar knows its peers while governance is down.
CREATE TABLE directory (
    id       INTEGER PRIMARY KEY,
    store_id TEXT   NOT NULL,
    version  BIGINT NOT NULL,
    -- JSON: store.KeptDirectory.
    document BYTES  NOT NULL
);
