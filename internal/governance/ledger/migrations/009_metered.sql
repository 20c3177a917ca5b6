-- The newest report of the delegate's sidecar on the model calls of a delegation, as JSON.
ALTER TABLE delegations ADD COLUMN meter BYTES;

ALTER TABLE usage ADD COLUMN metered BIGINT NOT NULL DEFAULT 0;
