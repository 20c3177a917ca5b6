listen: 0.0.0.0:8700
store: /data/governance.db
policy: policy.yaml
local:
  listen: 0.0.0.0:8710
  token: file:/keys/governance.token
identity: [file:/keys/governance.key]
# The containers talk over private networks. Across real hosts, use `tls` and https:// instead.
allow_plaintext: true
apps:
  - app_id: identity-service
    url: http://identity-service:8701
    public_keys: [file:/keys/identity-service.pub]
  - app_id: analytics-service
    url: http://analytics-service:8701
    public_keys: [file:/keys/analytics-service.pub]
  - app_id: runbook-service
    url: http://runbook-service:8701
    public_keys: [file:/keys/runbook-service.pub]
