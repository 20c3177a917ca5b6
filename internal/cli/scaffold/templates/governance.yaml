# yaml-language-server: $schema=schemas/governance.json
# The governance server. Run it with `imdp governance --config` and this file.
# Paths are relative to this file. The policy, apps and keys reload when they change.
listen: {listen}
store: governance.db
policy: policy.yaml
identity: [file:keys/governance.key]

# The audit log, usage and the console.
local:
  listen: {local}
  token: file:keys/governance.token

# The directory. Each sidecar learns its peers from this list. `imdp keygen` makes a key and prints its public half.
apps:
