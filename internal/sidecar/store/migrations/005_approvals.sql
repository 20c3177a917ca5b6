-- A delegation that waits for approval has waiting_for = 'governance' and no send_at. A replica of the first release
-- therefore sends nothing for it, and above all no DELEGATE.

-- When its REQUEST is repeated. It means nothing once waiting_for has changed.
ALTER TABLE delegations ADD COLUMN ask_at BIGINT;
CREATE INDEX delegations_approvals ON delegations (lane, ask_at) WHERE ask_at IS NOT NULL AND waiting_for = 'governance';

-- How often the watch has said that its approval was decided.
ALTER TABLE delegations ADD COLUMN notices INTEGER NOT NULL DEFAULT 0;

-- When the ALLOW that followed its approval was stored.
ALTER TABLE delegations ADD COLUMN allowed_at BIGINT;
