app_id: runbook-service
listen: 0.0.0.0:8701
public_url: http://runbook-service:8701
# The containers talk over private networks. Across real hosts, use `tls` instead.
allow_plaintext: true
store: /data/runbook-service.db
manifest: runbook-service.manifest.yaml
local:
  listen: 0.0.0.0:8711
  public_url: http://runbook-service:8711
  token: file:/keys/runbook-service.token
identity: [file:/keys/runbook-service.key]
governance:
  url: http://governance:8700
  public_keys: [file:/keys/governance.pub]
