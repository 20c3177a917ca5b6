-- The webhooks that are still to be posted; see package notify. `ref` is the webhook-id, and `lane` is a keyed hash of
-- the receiver's URL.
CREATE TABLE notifications (
  seq        SERIAL_KEY,
  ref        TEXT NOT NULL UNIQUE,
  lane       TEXT NOT NULL,
  created_at BIGINT NOT NULL,
  send_at    BIGINT NOT NULL,
  tries      INTEGER NOT NULL DEFAULT 0,
  payload    BYTES NOT NULL
);
CREATE INDEX notifications_owed ON notifications (lane, send_at, created_at);
