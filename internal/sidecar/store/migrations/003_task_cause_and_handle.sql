-- Why the last call to the agent failed or did not start. Only this sidecar's operator may read it.
ALTER TABLE tasks ADD COLUMN cause BYTES;
-- The agent's own name for the running work, by which another process can resume or cancel it.
ALTER TABLE tasks ADD COLUMN handle BYTES;
CREATE INDEX tasks_handles ON tasks (owner) WHERE handle IS NOT NULL;
