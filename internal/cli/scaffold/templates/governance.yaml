# yaml-language-server: $schema=schemas/governance.json
# The governance server. Run it with `imdp governance --config` and this file.
# Paths are relative to this file. The policy, apps and keys reload when they change.
listen: {listen}
store: governance.db
policy: policy.yaml

# The audit log, usage and the console.
local:
  listen: {local}
  token: file:keys/governance.token

# The sidecars that may call. Each shares a key of its own with this server.
apps:
