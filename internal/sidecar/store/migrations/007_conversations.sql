-- The id of the conversation's first turn. It is NULL in that turn itself.
ALTER TABLE delegations ADD COLUMN conversation TEXT;
CREATE INDEX delegations_conversation ON delegations (conversation, seq) WHERE conversation IS NOT NULL;

-- A delegation now keeps its context in `payload` until it ends. One that ends with a question keeps it until
-- question_until, and is not deleted while that is set.
ALTER TABLE delegations ADD COLUMN question_status TEXT;
ALTER TABLE delegations ADD COLUMN question_until BIGINT;
ALTER TABLE delegations ADD COLUMN answered_by TEXT;
CREATE INDEX delegations_questions ON delegations (question_until) WHERE question_until IS NOT NULL;

-- A task's question can be answered before question_until. The task is not deleted while that is set.
ALTER TABLE tasks ADD COLUMN question_until BIGINT;
ALTER TABLE tasks ADD COLUMN answered_by TEXT;
ALTER TABLE tasks ADD COLUMN question_schema BYTES;
CREATE INDEX tasks_questions ON tasks (question_until) WHERE question_until IS NOT NULL;

-- What the agent left for its next turn: in the turn before while the task is open, and then in this one.
ALTER TABLE tasks ADD COLUMN agent_state BYTES;
