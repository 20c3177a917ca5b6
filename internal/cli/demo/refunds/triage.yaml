app_id: triage
listen: 0.0.0.0:8701
public_url: http://triage:8701
store: /data/triage.db
local:
  listen: 0.0.0.0:8711
  token: file:/keys/triage.token
identity: [file:/keys/triage.key]
governance:
  url: http://governance:8700
  public_keys: [file:/keys/governance.pub]
