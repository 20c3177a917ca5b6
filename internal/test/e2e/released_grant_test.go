//go:build integration

package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

func TestAReleasedReplicaCannotFreeTheReservationOfAGrant(t *testing.T) {
	t.Parallel()
	p := testpeer.New(t, "p")
	m := meshtest.New(t, meshtest.Spec{
		Apps:     []meshtest.App{p.App(), {ID: "b"}},
		NewStore: postgresStores(t),
	})
	old, upgraded := m.Governance, m.Governance.Replica()
	old.Binary = meshtest.Released(t)
	old.Start()
	upgraded.Start()

	digest := strings.Repeat("0", 64)
	request := testpeer.RequestFor(p.NewDelegate("b", "work", `{}`)).
		With("wants_grant", true).With("context_sha256", digest).With("inputs_sha256", digest)
	require.NotEmpty(t, p.Post(upgraded, testpeer.Request, request).JSON().Text("grant"))

	record := testpeer.Object{
		"delegation_id": request.ID(), "app_id": "p", "delegate": "b", "capability_id": "work", "status": "TIMEOUT",
	}
	message := testpeer.Envelope(testpeer.Record, request.ID()).With("records", []testpeer.Object{record})
	answer := p.Post(old, testpeer.Record, message)
	assert.Equal(t, http.StatusServiceUnavailable, answer.Status, "%s", answer)
}
