app_id: analytics-service
listen: 0.0.0.0:8701
public_url: http://analytics-service:8701
# The containers talk over private networks. Across real hosts, use `tls` instead.
allow_plaintext: true
store: /data/analytics-service.db
manifest: analytics-service.manifest.yaml
local:
  listen: 0.0.0.0:8711
  public_url: http://analytics-service:8711
  token: file:/keys/analytics-service.token
identity: [file:/keys/analytics-service.key]
governance:
  url: http://governance:8700
  public_keys: [file:/keys/governance.pub]
