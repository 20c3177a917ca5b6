-- The last directory that governance sent, so that the sidecar knows its peers while governance is down.
CREATE TABLE directory (
    id       INTEGER PRIMARY KEY,
    store_id TEXT   NOT NULL,
    version  BIGINT NOT NULL,
    -- JSON: store.KeptDirectory.
    document BYTES  NOT NULL
);

-- The last part of the policy that governance sent.
CREATE TABLE policy_part (
    id       INTEGER PRIMARY KEY,
    -- JSON: protocol.PolicyPart.
    document BYTES NOT NULL
);
