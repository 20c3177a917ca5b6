-- The chain_key of the first turn of the delegation's conversation. It is NULL in that turn itself.
ALTER TABLE delegations ADD COLUMN conversation BYTES;
CREATE INDEX delegations_conversation ON delegations (conversation) WHERE conversation IS NOT NULL;

-- The delegations that ended with a question. They are not counted in `failed`.
ALTER TABLE usage ADD COLUMN questions BIGINT NOT NULL DEFAULT 0;
