-- The name that the caller gave to the delegation's conversation, such as an A2A client's own contextId, after the scope
-- within which that name holds.
ALTER TABLE delegations ADD COLUMN session TEXT;
CREATE INDEX delegations_session ON delegations (session, seq) WHERE session IS NOT NULL;
