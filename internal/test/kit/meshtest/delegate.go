package meshtest

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
)

// Request asks for a capability with the given JSON as its `input`.
func Request(capabilityID, input string) *agentapi.Request {
	return &agentapi.Request{CapabilityID: capabilityID, Context: protocol.Raw(`{"input":` + input + `}`)}
}

// RequestTo asks a delegate for a capability, with an empty input. If delegate is empty, the sidecar chooses one.
func RequestTo(delegate, capabilityID string) *agentapi.Request {
	request := Request(capabilityID, `{}`)
	request.Delegate = delegate
	return request
}

// Ask delegates a capability with the given JSON as its `input`. It returns as soon as the delegation is stored.
func (n *Node) Ask(capabilityID, input string) *agentapi.Delegation {
	n.mesh.t.Helper()
	return n.mesh.Begin(n.Client, Request(capabilityID, input))
}

// Await returns a delegation once it has ended, with any status.
func (n *Node) Await(id protocol.ID) *agentapi.Delegation {
	n.mesh.t.Helper()
	return n.mesh.await(n.Client, id)
}

// AskAndAwait is Ask followed by Await.
func (n *Node) AskAndAwait(capabilityID, input string) *agentapi.Delegation {
	n.mesh.t.Helper()
	return n.Await(n.Ask(capabilityID, input).DelegationID)
}

// Begin makes a delegation, and returns as soon as it is stored. The client may be an app's or a task's.
func (m *Mesh) Begin(from *localclient.Client, request *agentapi.Request) *agentapi.Delegation {
	m.t.Helper()
	d, err := from.Delegate(m.t.Context(), request, localclient.Options{})
	require.NoError(m.t, err)
	return d
}

// Delegation returns a delegation as it is at this moment.
func (m *Mesh) Delegation(from *localclient.Client, id protocol.ID) *agentapi.Delegation {
	m.t.Helper()
	d, err := from.Get(m.t.Context(), id, 0)
	require.NoError(m.t, err)
	return d
}

func (m *Mesh) await(from *localclient.Client, id protocol.ID) *agentapi.Delegation {
	m.t.Helper()
	d, err := from.Get(m.t.Context(), id, Patience)
	require.NoError(m.t, err)
	require.True(m.t, d.Status.Ended(), "%s is still %s", id, d.Status)
	return d
}

// AwaitEnd waits for a delegation to end, and requires the given status and error code. An empty code means no error.
func (m *Mesh) AwaitEnd(
	from *localclient.Client, id protocol.ID, status protocol.Status, code protocol.Code,
) *agentapi.Delegation {
	m.t.Helper()
	d := m.await(from, id)
	require.Equal(m.t, status, d.Status, "%v", d.Error)
	require.Equal(m.t, code, cmp.Or(d.Error, &protocol.Error{}).Code, "%v", d.Error)
	return d
}

// RequireSucceeds makes a delegation, and requires that it ends with SUCCESS.
func (m *Mesh) RequireSucceeds(from *localclient.Client, request *agentapi.Request) *agentapi.Delegation {
	m.t.Helper()
	return m.AwaitEnd(from, m.Begin(from, request).DelegationID, protocol.StatusSuccess, "")
}

// RequireRejected makes a delegation, and requires that it ends REJECTED without a call to the ManualAgent.
func (m *Mesh) RequireRejected(
	from *localclient.Client, request *agentapi.Request, code protocol.Code,
) *agentapi.Delegation {
	m.t.Helper()
	d := m.AwaitEnd(from, m.Begin(from, request).DelegationID, protocol.StatusRejected, code)
	assert.Empty(m.t, m.Calls(d.DelegationID), "an agent was called")
	return d
}

// Finish replies to a call, and waits until the caller that made the delegation sees SUCCESS.
func (m *Mesh) Finish(from *localclient.Client, call *Call, body string) *agentapi.Delegation {
	m.t.Helper()
	call.Reply(body)
	return m.AwaitEnd(from, call.DelegationID, protocol.StatusSuccess, "")
}

// RequireData requires that a delegation has ended with SUCCESS, and returns the data of its result.
func RequireData(t testing.TB, d *agentapi.Delegation) string {
	t.Helper()
	require.Equal(t, protocol.StatusSuccess, d.Status, "%v", d.Error)
	return string(d.Result.Data)
}

// RequireError requires that err is a refusal by a local API, with the given code and a message that contains text.
func RequireError(t testing.TB, err error, code protocol.Code, text string) *protocol.Error {
	t.Helper()
	refusal := protocol.AsError(err)
	require.NotNil(t, refusal, "it was not refused: %v", err)
	require.Equal(t, code, refusal.Code)
	require.Contains(t, refusal.Message, text)
	return refusal
}
