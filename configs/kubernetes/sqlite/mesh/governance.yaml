listen: :8700
tls: {cert: tls.crt, key: tls.key, ca: ca.crt}
store: /data/imdp.db
policy: policy.yaml
shutdown_grace: 25s
# On loopback: reach the console with `kubectl port-forward`.
local:
  listen: 127.0.0.1:8710
  token: file:governance.token
apps:
  - {app_id: identity-service, keys: ["file:governance--identity-service"]}
  - {app_id: analytics-service, keys: ["file:analytics-service--governance"]}
  - {app_id: runbook-service, keys: ["file:governance--runbook-service"]}
