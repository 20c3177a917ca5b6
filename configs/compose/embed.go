// Package compose embeds the files of the example mesh, so that `imdp demo` runs the same mesh as compose.yaml.
package compose

import "embed"

// Files holds the configs, the manifests and the policy.
//
//go:embed governance.yaml policy.yaml *-service.yaml *.manifest.yaml
var Files embed.FS

// AccessPolicies is the file that the example agents convert.
//
//go:embed access-policies.yaml
var AccessPolicies []byte
