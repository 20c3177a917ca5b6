-- The name that the caller gave to the delegation's conversation, such as an A2A client's own contextId, after the scope
-- within which that name holds. Several users may have chosen the same name, so session_for has the user.
ALTER TABLE delegations ADD COLUMN session TEXT;
ALTER TABLE delegations ADD COLUMN session_for TEXT;
CREATE INDEX delegations_session ON delegations (session, seq) WHERE session IS NOT NULL;
