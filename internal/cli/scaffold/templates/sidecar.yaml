# yaml-language-server: $schema=schemas/sidecar.json
# The sidecar of {app}. Run it with `imdp serve --config` and this file.
# Paths are relative to this file. The manifest and keys reload when they change.
app_id: {app_id}
listen: {listen}
# Where peers reach `listen`. Off loopback it must be https://, or need `allow_plaintext: true`.
public_url: http://{listen}
store: {app}.db
manifest: {app}.manifest.yaml

# The API for this app's agent and for the imdp CLI. Whoever has the token can delegate as this app.
local:
  listen: {local}
  token: file:keys/{app}.token

{identity}governance:
  url: {governance_url}
  {governance_keys}
