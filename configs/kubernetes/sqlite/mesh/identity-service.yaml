app_id: identity-service
listen: :8701
public_url: https://identity-service:8701
tls: {cert: tls.crt, key: tls.key, ca: ca.crt}
store: /data/imdp.db
shutdown_grace: 25s
local:
  listen: 127.0.0.1:8711
  token: file:identity-service.token
identity: ["file:identity-service.key"]
governance: {url: "https://governance:8700", public_keys: ["file:governance.pub"]}
