//go:build integration

package e2e

import (
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

func TestAReleasedReplicaDecidesNothingOnceWorkIsSuspended(t *testing.T) {
	t.Parallel()
	// No sidecar is started: the test signs as a.
	m := meshtest.New(t, meshtest.Spec{
		Apps:     []meshtest.App{{ID: "a"}, {ID: "b"}},
		NewStore: postgresStores(t),
	})
	old, upgraded := m.Governance, m.Governance.Replica()
	old.Binary = meshtest.Released(t)
	old.Start()
	upgraded.Start()

	request := func(at *meshtest.Node, id protocol.ID, dryRun bool) *signedhttp.Answer {
		return requestAsA(t, at, protocol.Request{DelegationID: id, UserID: "u-1", DryRun: dryRun})
	}
	assert.Contains(t, string(request(upgraded, "at-new", false).Body), "ALLOW")
	assert.Contains(t, string(request(old, "at-old", false).Body), "ALLOW", "a rolling upgrade works")

	suspended := m.AssertStatus(http.StatusOK, upgraded.Client, "POST /v1/suspensions",
		`{"user_id": "u-1", "reason": "a test", "seconds": 600}`)
	assert.Contains(t, suspended, `"stopped":2`)
	assert.Equal(t, http.StatusServiceUnavailable, request(old, "new", false).Status)
	assert.Equal(t, http.StatusServiceUnavailable, request(old, "at-old", false).Status, "a repeat")
	assert.Equal(t, http.StatusServiceUnavailable, request(old, "dry", true).Status, "a dry run")
	old.AwaitLog("the audit log's head is missing")
	assert.Contains(t, string(request(upgraded, "new", false).Body), "SUSPENDED")

	m.AssertStatus(http.StatusOK, upgraded.Client, "POST /v1/delegations/at-old/cancel", "")
	m.AssertStatus(http.StatusOK, upgraded.Client, "POST /v1/delegations/at-old/charge", `{"tokens": 1, "reason": "r"}`)
	exporter := exec.Command(meshtest.Binary(t), "audit", "export")
	exporter.Env = []string{"IMDP_URL=" + upgraded.Client.URL, "IMDP_TOKEN=" + upgraded.Token}
	export, err := exporter.Output()
	require.NoError(t, err)
	assert.Contains(t, string(export), `"signer":"operator:local"`)
	verify := exec.Command(meshtest.Released(t), "audit", "verify", "-")
	verify.Stdin = strings.NewReader(string(export))
	out, err := verify.CombinedOutput()
	assert.NoError(t, err, "the released imdp verifies a new export: %s", out)
}
