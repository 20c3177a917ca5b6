listen: :8700
tls: {cert: tls.crt, key: tls.key, ca: ca.crt}
store: /data/imdp.db
policy: policy.yaml
shutdown_grace: 25s
# On loopback: reach the console with `kubectl port-forward`.
local:
  listen: 127.0.0.1:8710
  token: file:governance.token
identity: ["file:governance.key"]
apps:
  - {app_id: identity-service, url: "https://identity-service:8701", public_keys: ["file:identity-service.pub"]}
  - {app_id: analytics-service, url: "https://analytics-service:8701", public_keys: ["file:analytics-service.pub"]}
  - {app_id: runbook-service, url: "https://runbook-service:8701", public_keys: ["file:runbook-service.pub"]}
