-- The console sessions of people who signed in with OpenID Connect. Their groups may not fit into a cookie.
CREATE TABLE sessions (
    -- A MAC of the cookie, so that a copy of this table signs nobody in.
    id          TEXT   NOT NULL PRIMARY KEY,
    subject     TEXT   NOT NULL,
    name        TEXT   NOT NULL,
    -- A JSON list.
    group_names TEXT   NOT NULL,
    expires_at  BIGINT NOT NULL
);
CREATE INDEX sessions_by_subject ON sessions (subject, expires_at);
