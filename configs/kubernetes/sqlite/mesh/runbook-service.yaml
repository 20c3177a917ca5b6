app_id: runbook-service
listen: :8701
public_url: https://runbook-service:8701
tls: {cert: tls.crt, key: tls.key, ca: ca.crt}
store: /data/imdp.db
manifest: runbook-service.manifest.yaml
shutdown_grace: 25s
local:
  listen: 127.0.0.1:8711
  token: file:runbook-service.token
identity: ["file:runbook-service.key"]
governance: {url: "https://governance:8700", public_keys: ["file:governance.pub"]}
