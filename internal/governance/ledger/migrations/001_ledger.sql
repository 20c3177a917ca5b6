-- Times are Unix milliseconds, and 0 means "not yet" or "never".

-- One row, which every writer locks first.
CREATE TABLE audit_head (
    seq  BIGINT NOT NULL,
    hash TEXT   NOT NULL
);
INSERT INTO audit_head VALUES (0, '');

CREATE TABLE audit (
    seq            SERIAL_KEY,
    at             BIGINT NOT NULL,
    event          TEXT   NOT NULL,
    signer         TEXT   NOT NULL,
    delegation_id  TEXT   NOT NULL,
    parent_id      TEXT,
    originator     TEXT   NOT NULL,
    delegate       TEXT   NOT NULL,
    capability_id  TEXT   NOT NULL,
    outcome        TEXT   NOT NULL,
    reason_code    TEXT,
    reason         TEXT,
    rule_id        TEXT,
    error_code     TEXT,
    duration_ms    BIGINT NOT NULL,
    settlement     TEXT,
    tokens         BIGINT NOT NULL,
    policy_sha256  BYTES,
    context_sha256 BYTES,
    result_sha256  BYTES,
    user_hash      BYTES,
    version        BIGINT NOT NULL,
    hash           BYTES  NOT NULL
);
CREATE INDEX audit_denials ON audit (seq) WHERE reason_code IS NOT NULL;

-- The only place that holds a user's id. Erasing a user deletes the row.
CREATE TABLE users (
    user_hash BYTES PRIMARY KEY,
    user_id   TEXT NOT NULL UNIQUE,
    salt      TEXT NOT NULL
);

CREATE TABLE delegations (
    -- The delegation's first audit entry, so rows are in order of arrival.
    seq           SERIAL_KEY,
    -- <root id>~<originator>~ for a root, and the id for the others. A chain is thus one range
    -- of keys; they are bytes so that no collation can reorder it.
    chain_key     BYTES  NOT NULL UNIQUE,
    originator    TEXT   NOT NULL,
    delegate      TEXT   NOT NULL,
    capability_id TEXT   NOT NULL,
    -- PENDING once allowed, RUNNING once verified, then EXPIRED or one of the five ends.
    status        TEXT   NOT NULL,
    -- ALLOW, DENY, or empty for a delegation that was only recorded.
    decision      TEXT   NOT NULL,
    created_at    BIGINT NOT NULL,
    verified_at   BIGINT NOT NULL,
    recorded_at   BIGINT NOT NULL,
    closed_at     BIGINT NOT NULL,
    -- 0 unless this is an open ALLOW.
    expires_at    BIGINT NOT NULL,
    duration_ms   BIGINT NOT NULL,
    settlement    TEXT   NOT NULL,
    tokens        BIGINT NOT NULL,
    -- The length of the budget window that the tokens count in, or 0 without a budget.
    budget_ms     BIGINT NOT NULL,
    error_code    TEXT,
    rule_id       TEXT,
    reason_code   TEXT,
    reason        TEXT,
    user_hash     BYTES,
    -- JSON: ledger.Terms.
    terms         BYTES  NOT NULL
);
CREATE INDEX delegations_open ON delegations (expires_at) WHERE expires_at > 0;

CREATE TABLE windows (
    originator TEXT   NOT NULL,
    -- budget or rate
    kind       TEXT   NOT NULL,
    starts_at  BIGINT NOT NULL,
    ends_at    BIGINT NOT NULL,
    used       BIGINT NOT NULL,
    PRIMARY KEY (ends_at, originator, kind, starts_at)
);

-- Sums of the delegations created in each hour, which outlive them. The rows with an empty
-- user_hash cover everybody; a delegation with a user also counts in a row of that user's.
CREATE TABLE usage (
    user_hash     BYTES  NOT NULL,
    hour          BIGINT NOT NULL,
    originator    TEXT   NOT NULL,
    delegate      TEXT   NOT NULL,
    capability_id TEXT   NOT NULL,
    -- The app that made the hop: the originator, except in a sub-delegation.
    sender        TEXT   NOT NULL,
    -- The range of delegations.seq that holds the rows counted here, so that a filtered list need not scan the rest.
    first_seq     BIGINT NOT NULL,
    last_seq      BIGINT NOT NULL,
    delegations   BIGINT NOT NULL,
    allowed       BIGINT NOT NULL,
    denied        BIGINT NOT NULL,
    success       BIGINT NOT NULL,
    partial       BIGINT NOT NULL,
    failed        BIGINT NOT NULL,
    timeout       BIGINT NOT NULL,
    rejected      BIGINT NOT NULL,
    expired       BIGINT NOT NULL,
    reserved      BIGINT NOT NULL,
    reported      BIGINT NOT NULL,
    assumed       BIGINT NOT NULL,
    PRIMARY KEY (user_hash, hour, originator, delegate, capability_id, sender)
);
