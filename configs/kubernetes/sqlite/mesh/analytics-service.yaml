app_id: analytics-service
listen: :8701
public_url: https://analytics-service:8701
tls: {cert: tls.crt, key: tls.key, ca: ca.crt}
store: /data/imdp.db
manifest: analytics-service.manifest.yaml
shutdown_grace: 25s
local:
  listen: 127.0.0.1:8711
  token: file:analytics-service.token
identity: ["file:analytics-service.key"]
governance: {url: "https://governance:8700", public_keys: ["file:governance.pub"]}
