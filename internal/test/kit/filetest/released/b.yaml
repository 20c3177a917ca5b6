# yaml-language-server: $schema=schemas/sidecar.json
# The sidecar of b. Run it with `imdp serve --config` and this file.
# Paths are relative to this file. The manifest, peers and keys reload when they change.
app_id: b
listen: 127.0.0.1:8702
# Where peers reach `listen`. Off loopback it must be https://, or need `allow_plaintext: true`.
public_url: http://127.0.0.1:8702
store: b.db
manifest: b.manifest.yaml

# The API for this app's agent and for the imdp CLI. Whoever has the token can delegate as this app.
local:
  listen: 127.0.0.1:8712
  token: file:keys/b.token

governance:
  url: http://127.0.0.1:8700
  keys: [file:keys/governance--b]

# The apps that this one delegates to or works for. The first key signs and any key verifies.
peers:
  - app_id: a
    url: http://127.0.0.1:8701
    keys: [file:keys/a--b]
