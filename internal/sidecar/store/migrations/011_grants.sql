-- 1 for a task that started under a grant, until governance has answered its VERIFY.
ALTER TABLE tasks ADD COLUMN verify_owed INTEGER;
CREATE INDEX tasks_unverified ON tasks (seq) WHERE verify_owed IS NOT NULL;
