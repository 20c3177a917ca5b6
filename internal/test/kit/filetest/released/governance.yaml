# yaml-language-server: $schema=schemas/governance.json
# The governance server. Run it with `imdp governance --config` and this file.
# Paths are relative to this file. The policy, apps and keys reload when they change.
listen: 127.0.0.1:8700
store: governance.db
policy: policy.yaml

# The audit log, usage and the console.
local:
  listen: 127.0.0.1:8710
  token: file:keys/governance.token

# The sidecars that may call. Each shares a key of its own with this server.
apps:
  - app_id: a
    keys: [file:keys/governance--a]
  - app_id: b
    keys: [file:keys/governance--b]
