-- Times are Unix milliseconds. Large columns come last, so that reading the others never touches them.
-- In both main tables, `lane` and `send_at` are the outbox: a message is owed while send_at is set.

-- What this app has asked of others. `ref` is the delegation id.
CREATE TABLE delegations (
  seq             SERIAL_KEY,
  ref             TEXT NOT NULL UNIQUE,
  originator      TEXT NOT NULL,
  delegate        TEXT NOT NULL,
  capability_id   TEXT NOT NULL,
  parent          TEXT,
  idempotency_key TEXT,
  status          TEXT NOT NULL,
  waiting_for     TEXT NOT NULL,
  created_at      BIGINT NOT NULL,
  deadline        BIGINT NOT NULL,
  ended_at        BIGINT,
  lane            TEXT NOT NULL,
  send_at         BIGINT,
  tries           INTEGER NOT NULL DEFAULT 0,
  -- 1 for the RECORD of the end, 2 for one that brings late tokens.
  record_owed     INTEGER,
  -- The replica that ended it, which has the first turn at sending the RECORD.
  recorder        BIGINT NOT NULL DEFAULT 0,
  progress_seq    BIGINT NOT NULL DEFAULT -1,
  result_sha256   TEXT NOT NULL DEFAULT '',
  terms           BYTES NOT NULL,
  outcome         BYTES,
  children        BYTES,
  progress        BYTES,
  withheld        BYTES,
  late            BYTES,
  -- The scoped context until the peer accepts it; at the end, the result's data.
  payload         BYTES
);
CREATE INDEX delegations_open ON delegations (deadline) WHERE ended_at IS NULL;
CREATE INDEX delegations_owed ON delegations (lane, send_at) WHERE send_at IS NOT NULL;
CREATE INDEX delegations_unrecorded ON delegations (seq) WHERE record_owed IS NOT NULL;
CREATE INDEX delegations_children ON delegations (parent, seq) WHERE parent IS NOT NULL;
CREATE INDEX delegations_failed ON delegations (status, seq) WHERE ended_at IS NOT NULL AND status <> 'SUCCESS';
CREATE UNIQUE INDEX delegations_idempotency ON delegations (idempotency_key) WHERE idempotency_key IS NOT NULL;

-- What others have asked of this app. `ref` is the delegation id, a space and the sender.
CREATE TABLE tasks (
  seq           SERIAL_KEY,
  ref           TEXT NOT NULL UNIQUE,
  originator    TEXT NOT NULL,
  capability_id TEXT NOT NULL,
  state         TEXT NOT NULL,
  status        TEXT NOT NULL DEFAULT '',
  attempt       INTEGER NOT NULL,
  -- The epoch of the replica that runs it.
  owner         BIGINT NOT NULL,
  children      INTEGER NOT NULL DEFAULT 0,
  -- 1 once the agent's own answer has been taken.
  answered      INTEGER NOT NULL DEFAULT 0,
  created_at    BIGINT NOT NULL,
  deadline      BIGINT NOT NULL,
  -- When it last joined the queue, in microseconds.
  turn          BIGINT NOT NULL,
  -- The deadline, or sooner if a heartbeat is due.
  wake_at       BIGINT NOT NULL,
  ended_at      BIGINT,
  lane          TEXT NOT NULL,
  send_at       BIGINT,
  tries         INTEGER NOT NULL DEFAULT 0,
  terms         BYTES NOT NULL,
  failure       BYTES,
  -- The context while it may be needed; at the end, the DELEGATE_RESULT.
  payload       BYTES
);
CREATE INDEX tasks_open ON tasks (state, capability_id, turn) WHERE ended_at IS NULL;
CREATE INDEX tasks_wake ON tasks (wake_at) WHERE ended_at IS NULL;
CREATE INDEX tasks_failed ON tasks (status, seq) WHERE ended_at IS NOT NULL AND status <> 'SUCCESS';
CREATE INDEX tasks_owed ON tasks (lane, send_at) WHERE send_at IS NOT NULL;

-- Each version of a capability that work was agreed under, so that the work keeps its terms.
CREATE TABLE contracts (
  digest   TEXT PRIMARY KEY,
  document BYTES NOT NULL
);

-- Each peer's last manifest, for when it is down.
CREATE TABLE manifests (
  peer     TEXT PRIMARY KEY,
  document BYTES NOT NULL
);

-- The processes that use this store. expires_at is on the database's clock.
CREATE TABLE replicas (
  epoch      BIGINT PRIMARY KEY,
  expires_at BIGINT NOT NULL
);
