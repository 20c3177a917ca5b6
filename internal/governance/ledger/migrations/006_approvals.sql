-- Finds the delegations that needed approval. The approval itself is in delegations.terms, and this row goes with them.
CREATE TABLE approvals (
    -- delegations.seq
    seq        SERIAL_KEY,
    id         TEXT   NOT NULL UNIQUE,
    originator TEXT   NOT NULL,
    -- 1 until it is decided, expires or is withdrawn.
    waiting    BIGINT NOT NULL
);
CREATE INDEX approvals_waiting ON approvals (seq) WHERE waiting = 1;
CREATE INDEX approvals_waiting_by_originator ON approvals (originator, seq) WHERE waiting = 1;

-- 1 for an order that stops nothing, and tells a sender to repeat its REQUEST.
ALTER TABLE stops ADD COLUMN ask_again BIGINT NOT NULL DEFAULT 0;
