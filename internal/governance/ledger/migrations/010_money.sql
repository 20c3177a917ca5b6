-- Money is in millionths of a US dollar.
ALTER TABLE delegations ADD COLUMN usd BIGINT NOT NULL DEFAULT 0;
ALTER TABLE audit ADD COLUMN usd BIGINT NOT NULL DEFAULT 0;
ALTER TABLE usage ADD COLUMN usd BIGINT NOT NULL DEFAULT 0;
-- The part of usd that open delegations hold.
ALTER TABLE usage ADD COLUMN reserved_usd BIGINT NOT NULL DEFAULT 0;

-- The part of each row of usage whose model is known, because it was metered. It has the same columns.
CREATE TABLE model_usage (
    user_hash       BYTES  NOT NULL,
    hour            BIGINT NOT NULL,
    originator      TEXT   NOT NULL,
    delegate        TEXT   NOT NULL,
    capability_id   TEXT   NOT NULL,
    sender          TEXT   NOT NULL,
    model           TEXT   NOT NULL,
    first_seq       BIGINT NOT NULL,
    last_seq        BIGINT NOT NULL,
    delegations     BIGINT NOT NULL,
    allowed         BIGINT NOT NULL,
    denied          BIGINT NOT NULL,
    success         BIGINT NOT NULL,
    partial         BIGINT NOT NULL,
    failed          BIGINT NOT NULL,
    timeout         BIGINT NOT NULL,
    rejected        BIGINT NOT NULL,
    expired         BIGINT NOT NULL,
    reserved        BIGINT NOT NULL,
    reported        BIGINT NOT NULL,
    assumed         BIGINT NOT NULL,
    metered         BIGINT NOT NULL,
    verified        BIGINT NOT NULL,
    verified_tokens BIGINT NOT NULL,
    questions       BIGINT NOT NULL,
    usd             BIGINT NOT NULL,
    reserved_usd    BIGINT NOT NULL,
    PRIMARY KEY (user_hash, hour, originator, delegate, capability_id, sender, model)
);

-- Each value that a label of an app has had. Like usage, which it sorts, it is never deleted.
CREATE TABLE label_changes (
    app_id TEXT   NOT NULL,
    name   TEXT   NOT NULL,
    -- The audit entry of the directory's publication.
    seq    BIGINT NOT NULL,
    -- Empty if the label was removed.
    value  TEXT   NOT NULL,
    PRIMARY KEY (app_id, name, seq)
);
