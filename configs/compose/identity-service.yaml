app_id: identity-service
listen: 0.0.0.0:8701
public_url: http://identity-service:8701
# The containers talk over private networks. Across real hosts, use `tls` instead.
allow_plaintext: true
store: /data/identity-service.db
local:
  listen: 0.0.0.0:8711
  public_url: http://identity-service:8711
  token: file:/keys/identity-service.token
identity: [file:/keys/identity-service.key]
governance:
  url: http://governance:8700
  public_keys: [file:/keys/governance.pub]
