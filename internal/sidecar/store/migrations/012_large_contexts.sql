-- On SQLite, a delegation's context is here if it is large. Its `payload` then holds only a mark.
CREATE TABLE large_contexts (
  ref     TEXT PRIMARY KEY,
  context BYTES NOT NULL
);
