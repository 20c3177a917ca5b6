package e2e

import (
	"bytes"
	"io"
	"io/fs"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

// weakAndStrong is a policy that allows little to a and anything to b. When b delegates on behalf of a, the
// decision shows whose rules were applied.
const weakAndStrong = `
originators:
  - app_id: a
    consent_tier: 1
    models: [small, medium]
    budget: {tokens: 1000, per: 365d, default_max_tokens: 100}
    may_delegate:
      - {id: to-b, to: b, capabilities: [work], context_types: [input]}
      - {id: via-b, to: c, via: [b], capabilities: [echo, echo_tier, echo_model, echo_costly, echo_records],
         context_types: [input]}
  - app_id: b
    consent_tier: 9
    models: ["*"]
    may_delegate:
      - {id: anything, to: "*", capabilities: ["*"], context_types: ["*"]}
`

// guardedApp offers `echo`, which weakAndStrong allows to a, and the capabilities in guardedReasons.
func guardedApp() meshtest.App {
	return meshtest.App{ID: "c", Capabilities: meshtest.Capability("echo", "models: [medium, large]") +
		meshtest.Capability("echo_admin") +
		meshtest.Capability("echo_tier", "consent_tier: 2") +
		meshtest.Capability("echo_model", "models: [large]") +
		meshtest.Capability("echo_costly", "max_tokens: 950") +
		strings.Replace(meshtest.Capability("echo_records"), "}]", `}, {context_type: records, required: false}]`, 1)}
}

// guardedReasons gives the reason for which weakAndStrong denies each capability to a.
var guardedReasons = map[string]protocol.ReasonCode{
	"echo_admin": protocol.ReasonNoRule, "echo_tier": protocol.ReasonConsentTier, "echo_model": protocol.ReasonModel,
	"echo_costly": protocol.ReasonBudget, "echo_records": protocol.ReasonContextType,
}

// Tests put these markers into contexts, and then search the bytes of messages, logs and stores for them.
const (
	withheldMarker = "withheld-7f3a91c2"
	declaredMarker = "declared-5b80d4e6"
)

// orderCapability takes `input` with only `note` and `items[].sku`.
func orderCapability(id string) string {
	return strings.Replace(meshtest.Capability(id), "}]", `, schema: {type: object, required: [note], properties: {
        note: {type: string}, items: {type: array, items: {type: object, properties: {sku: {type: integer}}}}}}}]`, 1)
}

// storeContains reports whether any file of a node's store contains the marker.
// That includes the write-ahead log and freed pages.
func storeContains(t *testing.T, node *meshtest.Node, marker string) (found bool) {
	t.Helper()
	dir := filepath.Dir(node.Store)
	if strings.HasPrefix(node.Store, "postgres://") {
		conn, err := pgx.Connect(t.Context(), node.Store)
		require.NoError(t, err)
		defer conn.Close(t.Context())
		require.NoError(t, conn.QueryRow(t.Context(), "SHOW data_directory").Scan(&dir))
	}
	require.NoError(t, filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		// A folder, or a file that has just been deleted, reads as empty.
		content, _ := os.ReadFile(path)
		found = found || bytes.Contains(content, []byte(marker))
		return nil
	}))
	return found
}

// limitedPolicy lets "a" ask anything of anyone, within the given budget or rate.
func limitedPolicy(limit string) string {
	return "originators:\n  - {app_id: a, " + limit +
		`, may_delegate: [{id: any, to: "*", capabilities: ["*"], context_types: [input]}]}`
}

func textOfSize(n int) string { return `"` + strings.Repeat("x", n) + `"` }

// usage reads governance's /v1/usage with the given query.
func usage(m *meshtest.Mesh, query string) *ledger.Usage {
	return meshtest.Read[ledger.Usage](m, m.Governance.Client, "/v1/usage?"+query)
}

// consoleHome signs in to the console with governance's local.token, and returns the first page.
func consoleHome(t *testing.T, m *meshtest.Mesh) string {
	jar, err := cookiejar.New(nil)
	require.NoError(t, err)
	browser := http.Client{Transport: m.Transport, Jar: jar}
	form := url.Values{"token": {m.Governance.Token}}
	response, err := browser.PostForm(m.Governance.Client.URL+"/console/sign-in", form)
	require.NoError(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.Contains(t, string(page), "Sign out")
	return string(page)
}

// cancelAtGovernance stops a delegation as governance's operator.
func cancelAtGovernance(m *meshtest.Mesh, id protocol.ID) {
	m.AssertStatus(http.StatusOK, m.Governance.Client, "POST /v1/delegations/"+string(id)+"/cancel", "")
}
