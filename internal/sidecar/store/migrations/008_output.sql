-- A row says only that there is output. That costs one commit for each stream, and lets a loss be noticed.
ALTER TABLE delegations ADD COLUMN has_output INTEGER NOT NULL DEFAULT 0;
-- The newest part of the task's output. The attempt is 0 while there is none.
ALTER TABLE tasks ADD COLUMN output_attempt INTEGER NOT NULL DEFAULT 0;
ALTER TABLE tasks ADD COLUMN output_part INTEGER NOT NULL DEFAULT 0;

-- Replicas share the text through these tables, whose writes never wait for the disk. PostgreSQL empties them after
-- a crash or a failover. On SQLite they stay empty, because the one process keeps the text in memory.
-- `side` is 'task' or 'delegation', and `ref` is the delegation id, a space and the other app.
-- `size` counts all the text that a log has had, and `stored` the room that its pieces take now.
CREATE UNLOGGED TABLE output_logs (
  side       TEXT NOT NULL,
  ref        TEXT NOT NULL,
  attempt    BIGINT NOT NULL DEFAULT 0,
  part       BIGINT NOT NULL DEFAULT 0,
  end_offset BIGINT NOT NULL DEFAULT 0,
  size       BIGINT NOT NULL DEFAULT 0,
  stored     BIGINT NOT NULL DEFAULT 0,
  expires_at BIGINT,
  PRIMARY KEY (side, ref)
);

CREATE UNLOGGED TABLE output_pieces (
  side       TEXT NOT NULL,
  ref        TEXT NOT NULL,
  attempt    BIGINT NOT NULL,
  part       BIGINT NOT NULL,
  end_offset BIGINT NOT NULL,
  text       BYTES NOT NULL,
  PRIMARY KEY (side, ref, attempt, part, end_offset)
);
