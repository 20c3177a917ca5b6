app_id: refunds
listen: 0.0.0.0:8701
public_url: http://refunds:8701
store: /data/refunds.db
manifest: refunds.manifest.yaml
local:
  listen: 0.0.0.0:8711
  token: file:/keys/refunds.token
identity: [file:/keys/refunds.key]
governance:
  url: http://governance:8700
  public_keys: [file:/keys/governance.pub]
model_gateways:
  - {api: openai, url: "http://provider:4000/v1", max_output: 300, models: {small: demo-small, large: demo-large}}
