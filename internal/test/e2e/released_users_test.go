//go:build integration

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/issuertest"
	"imdp/internal/test/kit/meshtest"
)

func TestAReleasedProcessCannotDropAUserToken(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, meshtest.Spec{
		Apps:     []meshtest.App{{ID: "a"}, meshtest.Offering("b", "echo")},
		NewStore: postgresStores(t),
	})
	old, upgraded := m.Node("a"), m.Node("a").Replica()
	old.Binary = meshtest.Released(t)
	m.Governance.Binary = old.Binary
	for _, node := range []*meshtest.Node{m.Governance, m.Node("b"), old, upgraded} {
		node.Start()
	}
	request := meshtest.RequestTo("b", "echo")
	request.UserToken = issuertest.For("buyer").Token()
	_, err := upgraded.Delegate(t.Context(), request, localclient.Options{})
	meshtest.RequireError(t, err, protocol.CodeUnavailable, "upgrade them all")

	old.Stop()
	denied := m.RequireRejected(upgraded.Client, request, protocol.CodeGovernanceDenied)
	assert.Contains(t, denied.Error.Message, "must be upgraded")
	assert.Zero(t, m.AwaitRecord(denied.DelegationID).Tokens)
}
