package meshtest

import (
	"fmt"
	"net/http"
	"strings"
)

// AllowAll is a policy under which any app may ask anything of any other.
const AllowAll = `
originators:
  - app_id: "*"
    consent_tier: 9
    models: ["*"]
    may_delegate:
      - {id: anything, to: "*", capabilities: ["*"], context_types: ["*"]}
`

// Capability returns one item of a manifest. The capability takes the context type `input`, gives `output`, and
// runs on the app's agent. Each extra line adds a key, such as "idempotent: true".
func Capability(id string, extra ...string) string {
	return fmt.Sprintf(`  - capability_id: %s
    input_context_types: [{context_type: input, schema_version: "1.0"}]
    output_context_type: {context_type: output, schema_version: "1.0"}
    run: {http: "{{agent}}/%s"}
    %s
`, id, id, strings.Join(extra, "\n    "))
}

// Spec describes a mesh in which every app is a peer of every other.
type Spec struct {
	Apps []App
	// Identities gives each party an identity in place of shared keys, so that the sidecars learn their peers from the
	// directory. Mesh.ChangeKeys gives any mix of the two forms.
	Identities bool
	// Policy is the text of the policy file. The default is AllowAll.
	Policy string
	// Approver gives governance an operator in the group `finance`, whose token is ApproverToken.
	Approver bool
	// Governance is more YAML for governance's config.
	Governance string
	// NewStore is called once for each party, and returns its `store`. The default is a SQLite file.
	NewStore func() string
	// Env is added to each process's environment.
	Env []string
	// Binary is the program that the nodes run. The default is the one that the function Binary builds.
	Binary string

	// The rest puts something in front of each party's signed listener. Set at most one of these three.

	// FaultProxies adds a faultproxy.Proxy, which is in Mesh.Proxies. It hides the party's offer of batches, so each
	// message travels on its own route. The proxy expects ProxyPrefix before each path, and strips it.
	FaultProxies bool
	ProxyPrefix  string
	// Intercept adds a plain proxy, which forwards requests through the transport that this function returns.
	Intercept func(appID string, next http.RoundTripper) http.RoundTripper
	// Front lets the test add its own. It returns the URL that others use for a party that listens at target.
	Front func(appID, target string) string
}

// App is one sidecar and its agent.
type App struct {
	ID string
	// Capabilities are the items of its manifest, in which {{agent}} stands for the URL of its agent.
	Capabilities string
	// Agent is served at that URL. The default is the mesh's ManualAgent.
	Agent http.Handler
	// Config is more YAML for its config, such as "limits: {max_children: 2}".
	Config string
	// Labels are its labels in governance's `apps`, as YAML such as "{team: payments}".
	Labels string
	// URL is set for a peer that the test plays itself. The mesh starts no sidecar for such an app, and the
	// others share a Key with it even under Spec.Identities.
	URL string
}

// Offering returns an app that offers the given capabilities, each as Capability makes it.
func Offering(appID string, capabilityIDs ...string) App {
	app := App{ID: appID}
	for _, id := range capabilityIDs {
		app.Capabilities += Capability(id)
	}
	return app
}
