package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/governance/audit"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

// The anti-patterns of RFC section 8, each tried by a peer that has valid keys and follows no rule.

// delegateInChain makes a DELEGATE from p that claims the given chain, under the given root id.
// A chain of one name makes a new root.
func delegateInChain(p *testpeer.Peer, root string, chain []string, delegate, capabilityID string) testpeer.Object {
	msg := p.NewDelegate(delegate, capabilityID, `{"input":{}}`).
		With("originator", chain[0]).
		With("delegation_depth", len(chain))
	if len(chain) == 1 {
		return msg
	}
	return msg.With("delegation_id", root+"~"+strings.Join(chain, "~")+"~"+msg.ID())
}

// delegateToPeer delegates `work` from an app to p, and returns the DELEGATE that p received.
func delegateToPeer(m *meshtest.Mesh, from string, p *testpeer.Peer) testpeer.Object {
	d := m.Begin(m.Client(from), meshtest.RequestTo(p.ID, "work"))
	return p.Await(testpeer.Delegate, string(d.DelegationID)).JSON()
}

// assertReceiverRefuses sends a DELEGATE, which must be refused with no agent called.
func assertReceiverRefuses(
	t *testing.T,
	m *meshtest.Mesh,
	p *testpeer.Peer,
	msg testpeer.Object,
	code protocol.Code,
) testpeer.Object {
	t.Helper()
	answer := p.Post(m.Node(msg.Text("delegate")), testpeer.Delegate, msg)
	assertRefusal(t, answer, string(code))
	assert.Empty(t, m.Calls(protocol.ID(msg.ID())), "an agent ran")
	return answer.JSON()
}

// assertGovernanceDenies sends the REQUEST for a DELEGATE, which must be denied and audited.
func assertGovernanceDenies(
	t *testing.T,
	m *meshtest.Mesh,
	p *testpeer.Peer,
	msg testpeer.Object,
	reason protocol.ReasonCode,
) {
	t.Helper()
	answer := p.Post(m.Governance, testpeer.Request, testpeer.RequestFor(msg))
	assert.Equal(t, "DENY "+string(reason), answer.JSON().Text("decision")+" "+answer.JSON().Text("reason_code"), "%s",
		answer)
	assert.Len(t, m.AuditEntries(protocol.ID(msg.ID()), audit.EventRequest), 1)
}

// requireServed requires that a DELEGATE is allowed and accepted. Tests use it as a control: a similar DELEGATE that
// is refused must then be refused for the one thing that differs.
func requireServed(t *testing.T, m *meshtest.Mesh, p *testpeer.Peer, msg testpeer.Object) *meshtest.Call {
	t.Helper()
	p.Allow(m.Governance, msg)
	answer := p.Post(m.Node(msg.Text("delegate")), testpeer.Delegate, msg)
	require.Equal(t, http.StatusAccepted, answer.Status, "%s", answer)
	return m.AwaitCall(protocol.ID(msg.ID()), 1)
}

func TestPeerCannotDelegateInACircle(t *testing.T) {
	t.Parallel()
	p := testpeer.New(t, "p", "work")
	m := meshtest.Start(t, meshtest.Spec{
		Apps: []meshtest.App{meshtest.Offering("a", "echo"), p.App(), meshtest.Offering("c", "echo")},
	})
	root := delegateToPeer(m, "a", p).ID()
	requireServed(t, m, p, delegateInChain(p, root, []string{"a", "p"}, "c", "echo"))

	m.Run(t, "back to the originator", func(t *testing.T, m *meshtest.Mesh) {
		back := delegateInChain(p, root, []string{"a", "p"}, "a", "echo")
		assertGovernanceDenies(t, m, p, back, protocol.ReasonChain)
		assertReceiverRefuses(t, m, p, back, protocol.CodeCircularDelegation)
	})
	m.Run(t, "to itself", func(t *testing.T, m *meshtest.Mesh) {
		assertGovernanceDenies(t, m, p, delegateInChain(p, "", []string{"p"}, "p", "work"), protocol.ReasonChain)
		twice := delegateInChain(p,
			string(requireServed(t, m, p, delegateInChain(p, "", []string{"p"}, "c", "echo")).DelegationID),
			[]string{"p", "p"}, "a", "echo")
		assertGovernanceDenies(t, m, p, twice, protocol.ReasonChain)
		assertReceiverRefuses(t, m, p, twice, protocol.CodeCircularDelegation)
	})
	m.Run(t, "as the receiver's own root", func(t *testing.T, m *meshtest.Mesh) {
		own := delegateInChain(p, "", []string{"a"}, "a", "echo")
		assertGovernanceDenies(t, m, p, own, protocol.ReasonChain)
		assertReceiverRefuses(t, m, p, own, protocol.CodeInvalidMessage)
	})
	m.Run(t, "with another name in the originator's place", func(t *testing.T, m *meshtest.Mesh) {
		disguised := delegateInChain(p, root, []string{"c", "p"}, "a", "echo")
		assertGovernanceDenies(t, m, p, disguised, protocol.ReasonChain)
		assertReceiverRefuses(t, m, p, disguised, protocol.CodeGovernanceDenied)
	})
}

func TestPeerCannotDelegateAThirdHop(t *testing.T) {
	t.Parallel()
	p := testpeer.New(t, "p", "work")
	m := meshtest.Start(t, meshtest.Spec{
		Apps: []meshtest.App{{ID: "a"}, meshtest.Offering("b", "work"), p.App(), meshtest.Offering("d", "echo")},
	})
	parent := m.Hold(m.Client("a"), meshtest.RequestTo("b", "work"))
	p.Await(testpeer.Delegate, string(m.Begin(parent.Client, meshtest.RequestTo("p", "work")).DelegationID))
	root := string(parent.DelegationID)

	for name, depth := range map[string]int{"with its true depth": 3, "with an understated depth": 2} {
		m.Run(t, name, func(t *testing.T, m *meshtest.Mesh) {
			third := delegateInChain(p, root, []string{"a", "b", "p"}, "d", "echo").With("delegation_depth", depth)
			assertGovernanceDenies(t, m, p, third, protocol.ReasonChain)
			assertReceiverRefuses(t, m, p, third, protocol.CodeMaxDepthExceeded)
		})
	}
	for name, chain := range map[string][]string{
		"leaving out the middle":     {"a", "p"},
		"leaving out the originator": {"b", "p"},
	} {
		m.Run(t, name, func(t *testing.T, m *meshtest.Mesh) {
			shortened := delegateInChain(p, root, chain, "d", "echo")
			assertGovernanceDenies(t, m, p, shortened, protocol.ReasonChain)
			assertReceiverRefuses(t, m, p, shortened, protocol.CodeGovernanceDenied)
		})
	}
	m.Run(t, "leaving out itself", func(t *testing.T, m *meshtest.Mesh) {
		borrowed := delegateInChain(p, root, []string{"a", "b"}, "d", "echo")
		assertGovernanceDenies(t, m, p, borrowed, protocol.ReasonChain)
		assertReceiverRefuses(t, m, p, borrowed, protocol.CodeInvalidMessage)
	})
}

func TestPeerCannotExceedTheOriginatorsAuthority(t *testing.T) {
	t.Parallel()
	b, stranger := testpeer.New(t, "b", "work"), testpeer.New(t, "x")
	m := meshtest.Start(t, meshtest.Spec{
		Policy: weakAndStrong,
		Apps:   []meshtest.App{{ID: "a"}, b.App(), guardedApp(), stranger.App()},
	})
	parent := delegateToPeer(m, "a", b)
	child := func(capabilityID string) testpeer.Object {
		return delegateInChain(b, parent.ID(), []string{"a", "b"}, "c", capabilityID)
	}
	deniedAtVerify := func(t *testing.T, msg testpeer.Object, reason protocol.ReasonCode) {
		assert.Equal(t, string(reason),
			assertReceiverRefuses(t, m, b, msg, protocol.CodeGovernanceDenied).Text("error.reason_code"))
	}

	m.Run(t, "by skipping governance, or ignoring it", func(t *testing.T, m *meshtest.Mesh) {
		deniedAtVerify(t, child("echo"), protocol.ReasonNotRequested)
		admin := child("echo_admin")
		assertGovernanceDenies(t, m, b, admin, protocol.ReasonNoRule)
		deniedAtVerify(t, admin, protocol.ReasonNotRequested)
	})
	m.Run(t, "by asking for one thing and sending another", func(t *testing.T, m *meshtest.Mesh) {
		asked := child("echo")
		b.Allow(m.Governance, asked)
		deniedAtVerify(t, asked.With("capability_id", "echo_admin"), protocol.ReasonNotRequested)
		asked = child("echo_records")
		b.Allow(m.Governance, asked)
		deniedAtVerify(t,
			asked.With("context", b.NewDelegate("c", "", `{"input":{},"records":{}}`)["context"]),
			protocol.ReasonContextType,
		)
	})
	m.Run(t, "by understating what a capability needs", func(t *testing.T, m *meshtest.Mesh) {
		for _, capabilityID := range []string{"echo_tier", "echo_model", "echo_costly"} {
			understated := child(capabilityID)
			b.Allow(m.Governance, understated)
			deniedAtVerify(t, understated, guardedReasons[capabilityID])
		}
	})
	m.Run(t, "by borrowing a stronger name", func(t *testing.T, m *meshtest.Mesh) {
		strong := requireServed(t, m, b, delegateInChain(b, "", []string{"b"}, "c", "echo_admin"))
		borrowed := delegateInChain(stranger, string(strong.DelegationID), []string{"b", "x"}, "c", "echo_admin")
		assertGovernanceDenies(t, m, stranger, borrowed, protocol.ReasonChain)
		assertReceiverRefuses(t, m, stranger, borrowed, protocol.CodeGovernanceDenied)
		assertGovernanceDenies(t, m, stranger, delegateInChain(stranger, "", []string{"b"}, "c", "echo_admin"),
			protocol.ReasonChain)
		assertGovernanceDenies(t, m, stranger, delegateInChain(stranger, "", []string{"x"}, "c", "echo"),
			protocol.ReasonNoRule)
	})
	m.Run(t, "by naming another user", func(t *testing.T, m *meshtest.Mesh) {
		msg := child("echo")
		b.Post(m.Governance, testpeer.Request, testpeer.RequestFor(msg).With("user_id", "admin"))
		assert.Empty(t, requireServed(t, m, b, msg).Governance.UserID)
	})
	m.Run(t, "after its task has ended", func(t *testing.T, m *meshtest.Mesh) {
		keptAllow := child("echo")
		b.Allow(m.Governance, keptAllow)
		b.Post(m.Node("a"), testpeer.Result, testpeer.Success(parent, `{}`))
		m.AwaitRecord(protocol.ID(parent.ID()))
		assertGovernanceDenies(t, m, b, child("echo"), protocol.ReasonChain)
		assertReceiverRefuses(t, m, b, keptAllow, protocol.CodeGovernanceDenied)
	})
}

func TestPeerCannotPushOrDrawUndeclaredContext(t *testing.T) {
	t.Parallel()
	p := testpeer.New(t, "p", "work")
	m := meshtest.Start(t, meshtest.Spec{
		Apps: []meshtest.App{{ID: "a"}, p.App(), {ID: "b", Capabilities: orderCapability("echo")}},
		Env:  []string{"IMDP_LOG_LEVEL=debug"},
		Policy: limitedPolicy("consent_tier: 0") + `
  - {app_id: p, may_delegate: [{to: b, capabilities: [echo], context_types: ["*"]}]}`,
	})
	m.Run(t, "as a sender that does not scope", func(t *testing.T, m *meshtest.Mesh) {
		requireServed(t, m, p, p.NewDelegate("b", "echo", `{"input":{"note":"n"}}`))
		for _, payload := range []string{
			`{"input":{"note":"n"},"login":"MARK"}`,
			`{"input":{"note":"n","card":"MARK"}}`,
			`{"input":{"note":"n","items":[{"cost":"MARK"}]}}`,
		} {
			msg := p.NewDelegate("b", "echo", strings.Replace(payload, "MARK", withheldMarker, 1))
			p.Allow(m.Governance, msg)
			assert.NotContains(t,
				string(testpeer.Encode(assertReceiverRefuses(t, m, p, msg, protocol.CodeContextNotAllowed))),
				withheldMarker)
		}
		beside := requireServed(t, m, p,
			p.NewDelegate("b", "echo", `{"input":{"note":"n"}}`).With("aside", withheldMarker))
		assert.NotContains(t, string(beside.Body), withheldMarker)
		assert.False(t, storeContains(t, m.Node("b"), withheldMarker))
		assert.NotContains(t, m.Node("b").Log(), withheldMarker)
	})
	m.Run(t, "as a delegate that declares a forbidden type", func(t *testing.T, m *meshtest.Mesh) {
		greedy := testpeer.Manifest("p", "work")
		greedy["capabilities"].([]testpeer.Object)[0]["input_context_types"] = []testpeer.Object{
			{"context_type": "login", "schema_version": "1.0"},
		}
		p.Always(testpeer.Query, testpeer.Reply{Status: http.StatusOK, Body: greedy})
		request := &agentapi.Request{CapabilityID: "work", Context: protocol.Raw(`{"input":{},"login":"secret"}`)}
		assert.Equal(t, protocol.ReasonContextType,
			m.RequireRejected(m.Client("a"), request, protocol.CodeGovernanceDenied).Error.ReasonCode)
		assert.Empty(t, p.Received(testpeer.Delegate, ""))
	})
}

func TestPeerCannotFireAndForget(t *testing.T) {
	t.Parallel()
	p := testpeer.New(t, "p", "work")
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{meshtest.Offering("a", "work"), p.App()}})
	m.Run(t, "as a delegate that accepts and says no more", func(t *testing.T, m *meshtest.Mesh) {
		t.Parallel()
		request := meshtest.RequestTo("p", "work")
		request.TimeoutSeconds = new(3)
		id := m.Begin(m.Client("a"), request).DelegationID
		sent := p.Await(testpeer.Delegate, string(id)).JSON()
		assert.Equal(t, string(protocol.StatusTimeout), m.AwaitRecord(id).Outcome)
		p.Await(testpeer.Cancel, string(id))

		require.Equal(t, http.StatusOK, p.Post(m.Node("a"), testpeer.Result, testpeer.Success(sent, `"late"`)).Status)
		d := m.AwaitEnd(m.Client("a"), id, protocol.StatusTimeout, protocol.CodeDeadlineExceeded)
		assert.Nil(t, d.Result)
		assert.Equal(t, `"late"`, string(d.LateResult.Result.Data))
		meshtest.Eventually(t, "its tokens are charged", func() bool {
			return usage(m, "originator=a").Total.Reported == 30
		})
	})
	m.Run(t, "as a sender that names no callback or timeout", func(t *testing.T, m *meshtest.Mesh) {
		fresh := func() testpeer.Object {
			msg := p.NewDelegate("a", "work", `{"input":{}}`)
			p.Allow(m.Governance, msg)
			return msg
		}
		assertReceiverRefuses(t, m, p, fresh().Without("callback_url"), protocol.CodeInvalidMessage)
		assertReceiverRefuses(t, m, p, fresh().Without("timeout_seconds"), protocol.CodeInvalidMessage)
		assertReceiverRefuses(t, m, p, fresh().With("timeout_seconds", 0), protocol.CodeInvalidMessage)
		assertReceiverRefuses(t, m, p, fresh().With("callback_url", p.URL+"/nowhere"), protocol.CodeCallbackNotAllowed)
	})
	m.Run(t, "as a sender that walks away", func(t *testing.T, m *meshtest.Mesh) {
		t.Parallel()
		call := requireServed(t, m, p, p.NewDelegate("a", "work", `{"input":{}}`).With("timeout_seconds", 3))
		m.AwaitAbort(call)
		assert.Equal(t, "TIMEOUT", p.Await(testpeer.Result, string(call.DelegationID)).JSON().Text("status"))
	})
}

func TestThirdPeerCannotTouchOrSeeAnotherPairsDelegation(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		x := testpeer.New(t, "x")
		m := meshtest.Start(t, meshtest.Spec{
			NewStore: newStore,
			Apps: []meshtest.App{
				{ID: "a"},
				meshtest.Offering("b", "work"),
				meshtest.Offering("c", "work"),
				x.App(),
			},
		})
		parent := m.Hold(m.Client("a"), meshtest.RequestTo("b", "work"))
		child := m.Hold(parent.Client, meshtest.RequestTo("c", "work"))

		// tryEverything makes x send each kind of message about an id, and lists the answers.
		tryEverything := func(id protocol.ID, sender, delegate string) (told []string) {
			msg := x.NewDelegate(delegate, "work", `{"input":{}}`).
				With("delegation_id", string(id)).
				With("originator", "a").
				With("delegation_depth", len(id.Chain("a")))
			record := testpeer.Object{
				"delegation_id": string(id),
				"app_id":        "a",
				"delegate":      delegate,
				"capability_id": "work",
				"status":        "FAILED",
			}
			records := testpeer.Envelope(testpeer.Record, "").Without("delegation_id").With("records", []any{record})
			for _, answer := range []testpeer.Answer{
				x.Post(m.Node(sender), testpeer.Result, testpeer.Success(msg, `"forged"`)),
				x.Post(m.Node(sender), testpeer.Progress, peerReport(string(id), 1, "forged")),
				x.Post(m.Node(delegate), testpeer.Delegate, msg),
				x.Post(m.Node(delegate), testpeer.Cancel, testpeer.Envelope(testpeer.Cancel, string(id))),
				x.Post(m.Node(sender), testpeer.Cancel, testpeer.Envelope(testpeer.Cancel, string(id))),
				x.Post(m.Governance, testpeer.Request, testpeer.RequestFor(msg)),
				x.Post(m.Governance, testpeer.Verify, testpeer.RequestFor(msg).With("message_type", testpeer.Verify)),
				x.Post(m.Governance, testpeer.Record, records),
			} {
				told = append(told, strings.ReplaceAll(answer.String(), string(id), "ID"))
			}
			assert.True(t, strings.HasPrefix(told[0], "404") && strings.HasPrefix(told[1], "404"), "%v", told[:2])
			return told
		}
		assert.Equal(t, tryEverything("del-unknown", "a", "b"), tryEverything(parent.DelegationID, "a", "b"))
		assert.Equal(t, tryEverything("del-unknown~a~b~r", "b", "c"), tryEverything(child.DelegationID, "b", "c"))
		assert.Empty(t, m.AuditEntries(parent.DelegationID, audit.EventRecord))

		for _, d := range []struct {
			from *meshtest.Node
			call *meshtest.Call
		}{{m.Node("b"), child}, {m.Node("a"), parent}} {
			ended := m.Finish(d.from.Client, d.call, `{"data":"true"}`)
			assert.Equal(t, `"true"`, string(ended.Result.Data))
			assert.Nil(t, ended.Progress)
			assert.Nil(t, ended.LateResult)
			assert.Equal(t, string(protocol.StatusSuccess), m.AwaitRecord(ended.DelegationID).Outcome)
		}
	})
}
