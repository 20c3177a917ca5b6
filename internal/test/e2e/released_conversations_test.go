//go:build integration

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

func followUpOf(id protocol.ID) *agentapi.Request {
	return &agentapi.Request{Continues: id, Context: protocol.Raw(`{"input": {}}`)}
}

func TestAReleasedDelegateNeverRunsAFollowUp(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{{ID: "a"}, meshtest.Offering("b", "echo")}})
	a, b := m.Client("a"), m.Node("b")
	first := m.RequireSucceeds(a, meshtest.RequestTo("b", "echo"))

	// The sender still has the manifest that says that b can continue.
	b.Stop()
	b.Binary = meshtest.Released(t)
	m.Edit("b.yaml", "b.db", "released.db")
	b.Start()
	refused := m.RequireRejected(a, followUpOf(first.DelegationID), protocol.CodeCannotContinue)
	assert.Contains(t, refused.Error.Message, "must be upgraded")
}

func TestNoFollowUpIsStoredWhereAReleasedReplicaCouldTakeIt(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, meshtest.Spec{
		Apps:     []meshtest.App{{ID: "a"}, meshtest.Offering("b", "echo")},
		NewStore: postgresStores(t),
	})
	a, b := m.Node("a"), m.Node("b")
	oldA, oldB := a.Replica(), b.Replica()
	oldA.Binary = meshtest.Released(t)
	oldB.Binary = oldA.Binary
	for _, node := range []*meshtest.Node{m.Governance, oldA, oldB, a, b} {
		node.Start()
	}
	request := followUpOf(m.RequireSucceeds(a.Client, meshtest.RequestTo("b", "echo")).DelegationID)
	_, err := a.Delegate(t.Context(), request, localclient.Options{})
	meshtest.RequireError(t, err, protocol.CodeUnavailable, "too old to send a follow-up")

	oldA.Stop()
	id := m.Begin(a.Client, request).DelegationID
	meshtest.Eventually(t, "the follow-up is held up", func() bool {
		return m.Delegation(a.Client, id).WaitingReason != ""
	})
	assert.Contains(t, m.Delegation(a.Client, id).WaitingReason, "too old to run a follow-up")
	oldB.Stop()
	m.AwaitEnd(a.Client, id, protocol.StatusSuccess, "")
}

func TestAReleasedSenderGetsNoOutput(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, meshtest.Spec{Apps: []meshtest.App{{ID: "a"}, meshtest.Offering("b", "work")}})
	m.Node("a").Binary = meshtest.Released(t)
	m.Start()
	call := m.Hold(m.Client("a"), meshtest.RequestTo("b", "work"))
	reader := readOutput(t, m.Client("a"), call.DelegationID)
	writeOutput(t, call.Client, "a", "b")
	call.Succeed()
	assert.Empty(t, reader.awaitEnd())
	for _, node := range []string{"a", "b"} {
		assert.NotRegexp(t, `(?i)"level":"(warn|error)"`, m.Node(node).Log())
	}
}
