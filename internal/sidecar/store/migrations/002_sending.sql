-- Why an open delegation is not making progress, such as the error of its last try.
ALTER TABLE delegations ADD COLUMN waiting_reason BYTES;

-- Each kind of RECORD is a queue of its own. record_owed is 3 for a delegation that governance never allowed.
CREATE INDEX delegations_records ON delegations (record_owed, seq) WHERE record_owed IS NOT NULL;
DROP INDEX delegations_unrecorded;

-- No delegation or task that uses the contract is created after this time.
ALTER TABLE contracts ADD COLUMN used_until BIGINT NOT NULL DEFAULT 0;
CREATE INDEX contracts_used ON contracts (used_until);

-- 0 for a replica of an older version, which uses contracts without setting used_until.
ALTER TABLE replicas ADD COLUMN marks_contracts INTEGER NOT NULL DEFAULT 0;

-- The user's token, encrypted, until governance has answered the REQUEST.
ALTER TABLE delegations ADD COLUMN user_token BYTES;
