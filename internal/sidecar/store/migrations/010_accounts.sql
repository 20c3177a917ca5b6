-- 1 once the task has a row in accounts. A task without one ends in a single statement.
ALTER TABLE tasks ADD COLUMN metered INTEGER NOT NULL DEFAULT 0;

-- What the model calls of a task have cost, over all its attempts. `ref` is the task's.
CREATE TABLE accounts (
  ref        TEXT PRIMARY KEY,
  originator TEXT NOT NULL,
  calls      BIGINT NOT NULL DEFAULT 0,
  forfeited  BIGINT NOT NULL DEFAULT 0,
  -- The number of its rows in model_calls, and the sum of their `held`.
  in_flight  BIGINT NOT NULL DEFAULT 0,
  held       BIGINT NOT NULL DEFAULT 0,
  -- What the forfeited calls may have cost beyond their charge.
  uncertain  BIGINT NOT NULL DEFAULT 0,
  ended      INTEGER NOT NULL DEFAULT 0,
  -- When the task ended or, until then, its deadline.
  ends_at    BIGINT NOT NULL,
  -- A report to governance is owed while report_at is set. `version` counts the changes that were worth one.
  report_at  BIGINT,
  version    BIGINT NOT NULL DEFAULT 0,
  -- The usage of the calls that are over, by model.
  spent      BYTES
);
CREATE INDEX accounts_owed ON accounts (report_at) WHERE report_at IS NOT NULL;
CREATE INDEX accounts_old ON accounts (ends_at);

-- The model calls in flight. `owner` is the epoch of the replica that forwards the call.
CREATE TABLE model_calls (
  ref           TEXT NOT NULL,
  id            BIGINT NOT NULL,
  owner         BIGINT NOT NULL,
  model         TEXT NOT NULL,
  input_tokens  BIGINT NOT NULL,
  output_tokens BIGINT NOT NULL,
  held          BIGINT NOT NULL,
  PRIMARY KEY (ref, id)
);
