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
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

// The anti-patterns of RFC section 8, each tried by a peer that holds good keys and keeps no rule.

// claim is a DELEGATE from p for the given chain, under the root id. With one name in the chain it is a new root.
func (s *stage) claim(p *testpeer.Peer, root string, chain []string, delegate, capabilityID string) testpeer.Object {
	m := p.NewDelegate(delegate, capabilityID, `{"input":{}}`).
		With("originator", chain[0]).
		With("delegation_depth", len(chain))
	if len(chain) == 1 {
		return m
	}
	return m.With("delegation_id", root+"~"+strings.Join(chain, "~")+"~"+m.ID())
}

// handToPeer delegates `work` to p, and returns the DELEGATE that it gets.
func (s *stage) handToPeer(from string, p *testpeer.Peer) testpeer.Object {
	s.t.Helper()
	return p.Await(testpeer.Delegate, string(s.begin(s.app(from), s.job(p.ID, "work")).DelegationID)).JSON()
}

// receiverRefuses sends a DELEGATE, which must be refused with no agent called.
func (s *stage) receiverRefuses(p *testpeer.Peer, m testpeer.Object, code protocol.Code) testpeer.Object {
	s.t.Helper()
	answer := p.Post(s.Node(m.Text("delegate")), testpeer.Delegate, m)
	require.Equal(s.t, 4, answer.Status/100, "%s", answer)
	assert.Equal(s.t, "REJECTED", answer.JSON().Text("status"), "%s", answer)
	assert.Equal(s.t, string(code), answer.JSON().Text("error.code"), "%s", answer)
	assert.Empty(s.t, s.calls(protocol.ID(m.ID())), "an agent ran")
	return answer.JSON()
}

// governanceDenies sends the REQUEST for a DELEGATE, which must be denied and audited.
func (s *stage) governanceDenies(p *testpeer.Peer, m testpeer.Object, reason protocol.ReasonCode) {
	s.t.Helper()
	answer := p.Post(s.Governance, testpeer.Request, testpeer.RequestFor(m))
	assert.Equal(
		s.t,
		"DENY "+string(reason),
		answer.JSON().Text("decision")+" "+answer.JSON().Text("reason_code"),
		"%s",
		answer,
	)
	assert.Len(s.t, s.audited(protocol.ID(m.ID()), audit.EventRequest), 1)
}

// served has a DELEGATE allowed and accepted, which shows that a refusal beside it is for the one thing that differs.
func (s *stage) served(p *testpeer.Peer, m testpeer.Object) *stageCall {
	s.t.Helper()
	p.Allow(s.Governance, m)
	answer := p.Post(s.Node(m.Text("delegate")), testpeer.Delegate, m)
	require.Equal(s.t, http.StatusAccepted, answer.Status, "%s", answer)
	return s.call(protocol.ID(m.ID()), 1)
}

func TestPeerCannotDelegateInACircle(t *testing.T) {
	t.Parallel()
	p := testpeer.New(t, "p", "work")
	s := startStage(t, meshtest.Spec{Apps: []meshtest.App{stageApp("a", "echo"), p.App(), stageApp("c", "echo")}})
	root := s.handToPeer("a", p).ID()
	s.served(p, s.claim(p, root, []string{"a", "p"}, "c", "echo"))

	s.run("back to the originator", func(_ *testing.T, s *stage) {
		back := s.claim(p, root, []string{"a", "p"}, "a", "echo")
		s.governanceDenies(p, back, protocol.ReasonChain)
		s.receiverRefuses(p, back, protocol.CodeCircularDelegation)
	})
	s.run("to itself", func(_ *testing.T, s *stage) {
		s.governanceDenies(p, s.claim(p, "", []string{"p"}, "p", "work"), protocol.ReasonChain)
		twice := s.claim(
			p,
			string(s.served(p, s.claim(p, "", []string{"p"}, "c", "echo")).DelegationID),
			[]string{"p", "p"},
			"a",
			"echo",
		)
		s.governanceDenies(p, twice, protocol.ReasonChain)
		s.receiverRefuses(p, twice, protocol.CodeCircularDelegation)
	})
	s.run("as the receiver's own root", func(_ *testing.T, s *stage) {
		own := s.claim(p, "", []string{"a"}, "a", "echo")
		s.governanceDenies(p, own, protocol.ReasonChain)
		s.receiverRefuses(p, own, protocol.CodeInvalidMessage)
	})
	s.run("with another name in the originator's place", func(_ *testing.T, s *stage) {
		disguised := s.claim(p, root, []string{"c", "p"}, "a", "echo")
		s.governanceDenies(p, disguised, protocol.ReasonChain)
		s.receiverRefuses(p, disguised, protocol.CodeGovernanceDenied)
	})
}

func TestPeerCannotDelegateAThirdHop(t *testing.T) {
	t.Parallel()
	p := testpeer.New(t, "p", "work")
	s := startStage(
		t,
		meshtest.Spec{Apps: []meshtest.App{stageApp("a"), stageApp("b", "work"), p.App(), stageApp("d", "echo")}},
	)
	parent := s.hand(s.app("a"), s.job("b", "work"))
	p.Await(testpeer.Delegate, string(s.begin(parent.Client, s.job("p", "work")).DelegationID))
	root := string(parent.DelegationID)

	for name, depth := range map[string]int{"with its true depth": 3, "with an understated depth": 2} {
		s.run(name, func(_ *testing.T, s *stage) {
			third := s.claim(p, root, []string{"a", "b", "p"}, "d", "echo").With("delegation_depth", depth)
			s.governanceDenies(p, third, protocol.ReasonChain)
			s.receiverRefuses(p, third, protocol.CodeMaxDepthExceeded)
		})
	}
	for name, chain := range map[string][]string{"leaving out the middle": {"a", "p"}, "leaving out the originator": {"b", "p"}} {
		s.run(name, func(_ *testing.T, s *stage) {
			shortened := s.claim(p, root, chain, "d", "echo")
			s.governanceDenies(p, shortened, protocol.ReasonChain)
			s.receiverRefuses(p, shortened, protocol.CodeGovernanceDenied)
		})
	}
	s.run("leaving out itself", func(_ *testing.T, s *stage) {
		borrowed := s.claim(p, root, []string{"a", "b"}, "d", "echo")
		s.governanceDenies(p, borrowed, protocol.ReasonChain)
		s.receiverRefuses(p, borrowed, protocol.CodeInvalidMessage)
	})
}

func TestPeerCannotExceedTheOriginatorsAuthority(t *testing.T) {
	t.Parallel()
	b, stranger := testpeer.New(t, "b", "work"), testpeer.New(t, "x")
	s := startStage(
		t,
		meshtest.Spec{
			Policy: weakAndStrong,
			Apps:   []meshtest.App{stageApp("a"), b.App(), guardedApp(), stranger.App()},
		},
	)
	parent := s.handToPeer("a", b)
	child := func(capabilityID string) testpeer.Object {
		return s.claim(b, parent.ID(), []string{"a", "b"}, "c", capabilityID)
	}
	deniedAtVerify := func(s *stage, m testpeer.Object, reason protocol.ReasonCode) {
		assert.Equal(
			s.t,
			string(reason),
			s.receiverRefuses(b, m, protocol.CodeGovernanceDenied).Text("error.reason_code"),
		)
	}

	s.run("by skipping governance, or ignoring it", func(_ *testing.T, s *stage) {
		deniedAtVerify(s, child("echo"), protocol.ReasonNotRequested)
		admin := child("echo_admin")
		s.governanceDenies(b, admin, protocol.ReasonNoRule)
		deniedAtVerify(s, admin, protocol.ReasonNotRequested)
	})
	s.run("by asking for one thing and sending another", func(_ *testing.T, s *stage) {
		asked := child("echo")
		b.Allow(s.Governance, asked)
		deniedAtVerify(s, asked.With("capability_id", "echo_admin"), protocol.ReasonNotRequested)
		asked = child("echo_records")
		b.Allow(s.Governance, asked)
		deniedAtVerify(
			s,
			asked.With("context", b.NewDelegate("c", "", `{"input":{},"records":{}}`)["context"]),
			protocol.ReasonContextType,
		)
	})
	s.run("by understating what a capability needs", func(_ *testing.T, s *stage) {
		for _, capabilityID := range []string{"echo_tier", "echo_model", "echo_costly"} {
			understated := child(capabilityID)
			b.Allow(s.Governance, understated)
			deniedAtVerify(s, understated, guardedReasons[capabilityID])
		}
	})
	s.run("by borrowing a stronger name", func(_ *testing.T, s *stage) {
		strong := s.served(b, s.claim(b, "", []string{"b"}, "c", "echo_admin"))
		borrowed := s.claim(stranger, string(strong.DelegationID), []string{"b", "x"}, "c", "echo_admin")
		s.governanceDenies(stranger, borrowed, protocol.ReasonChain)
		s.receiverRefuses(stranger, borrowed, protocol.CodeGovernanceDenied)
		s.governanceDenies(stranger, s.claim(stranger, "", []string{"b"}, "c", "echo_admin"), protocol.ReasonChain)
		s.governanceDenies(stranger, s.claim(stranger, "", []string{"x"}, "c", "echo"), protocol.ReasonNoRule)
	})
	s.run("by naming another user", func(t *testing.T, s *stage) {
		m := child("echo")
		b.Post(s.Governance, testpeer.Request, testpeer.RequestFor(m).With("user_id", "admin"))
		assert.Empty(t, s.served(b, m).Governance.UserID)
	})
	s.run("after its task has ended", func(_ *testing.T, s *stage) {
		hoarded := child("echo")
		b.Allow(s.Governance, hoarded)
		b.Post(s.Node("a"), testpeer.Result, testpeer.Success(parent, `{}`))
		s.recorded(protocol.ID(parent.ID()))
		s.governanceDenies(b, child("echo"), protocol.ReasonChain)
		s.receiverRefuses(b, hoarded, protocol.CodeGovernanceDenied)
	})
}

func TestPeerCannotPushOrDrawUndeclaredContext(t *testing.T) {
	t.Parallel()
	p := testpeer.New(t, "p", "work")
	s := startStage(t, meshtest.Spec{
		Apps: []meshtest.App{stageApp("a"), p.App(), {ID: "b", Capabilities: orderCapability("echo")}},
		Env:  []string{"IMDP_LOG_LEVEL=debug"},
		Policy: limitedPolicy("consent_tier: 0") + `
  - {app_id: p, may_delegate: [{to: b, capabilities: [echo], context_types: ["*"]}]}`,
	})
	s.run("as a sender that does not scope", func(t *testing.T, s *stage) {
		s.served(p, p.NewDelegate("b", "echo", `{"input":{"note":"n"}}`))
		for _, payload := range []string{
			`{"input":{"note":"n"},"login":"MARK"}`, `{"input":{"note":"n","card":"MARK"}}`, `{"input":{"note":"n","items":[{"cost":"MARK"}]}}`,
		} {
			m := p.NewDelegate("b", "echo", strings.Replace(payload, "MARK", withheldMarker, 1))
			p.Allow(s.Governance, m)
			assert.NotContains(
				t,
				string(testpeer.Encode(s.receiverRefuses(p, m, protocol.CodeContextNotAllowed))),
				withheldMarker,
			)
		}
		beside := s.served(p, p.NewDelegate("b", "echo", `{"input":{"note":"n"}}`).With("aside", withheldMarker))
		assert.NotContains(t, string(beside.body), withheldMarker)
		assert.False(t, s.stored(s.Node("b"), withheldMarker))
		assert.NotContains(t, s.Node("b").Log(), withheldMarker)
	})
	s.run("as a delegate that declares a type which the policy does not give it", func(t *testing.T, s *stage) {
		greedy := testpeer.Manifest("p", "work")
		greedy["capabilities"].([]testpeer.Object)[0]["input_context_types"] = []testpeer.Object{
			{"context_type": "login", "schema_version": "1.0"},
		}
		p.Always(testpeer.Query, testpeer.Reply{Status: http.StatusOK, Body: greedy})
		request := &agentapi.Request{CapabilityID: "work", Context: protocol.Raw(`{"input":{},"login":"secret"}`)}
		assert.Equal(
			t,
			protocol.ReasonContextType,
			s.refused(s.app("a"), request, protocol.CodeGovernanceDenied).Error.ReasonCode,
		)
		assert.Empty(t, p.Received(testpeer.Delegate, ""))
	})
}

func TestPeerCannotFireAndForget(t *testing.T) {
	t.Parallel()
	p := testpeer.New(t, "p", "work")
	s := startStage(t, meshtest.Spec{Apps: []meshtest.App{stageApp("a", "work"), p.App()}})
	s.run("as a delegate that accepts and says no more", func(t *testing.T, s *stage) {
		t.Parallel()
		request := s.job("p", "work")
		request.TimeoutSeconds = new(3)
		id := s.begin(s.app("a"), request).DelegationID
		sent := p.Await(testpeer.Delegate, string(id)).JSON()
		assert.Equal(t, string(protocol.StatusTimeout), s.recorded(id).Outcome)
		p.Await(testpeer.Cancel, string(id))

		require.Equal(t, http.StatusOK, p.Post(s.Node("a"), testpeer.Result, testpeer.Success(sent, `"late"`)).Status)
		d := s.ends(s.app("a"), id, protocol.StatusTimeout, protocol.CodeDeadlineExceeded)
		assert.Nil(t, d.Result)
		assert.Equal(t, `"late"`, string(d.LateResult.Result.Data))
		meshtest.Eventually(
			t,
			"its tokens are charged",
			func() bool { return s.usage("originator=a").Total.Reported == 30 },
		)
	})
	s.run("as a sender that names no callback or timeout", func(_ *testing.T, s *stage) {
		fresh := func() testpeer.Object {
			m := p.NewDelegate("a", "work", `{"input":{}}`)
			p.Allow(s.Governance, m)
			return m
		}
		s.receiverRefuses(p, fresh().Without("callback_url"), protocol.CodeInvalidMessage)
		s.receiverRefuses(p, fresh().Without("timeout_seconds"), protocol.CodeInvalidMessage)
		s.receiverRefuses(p, fresh().With("timeout_seconds", 0), protocol.CodeInvalidMessage)
		s.receiverRefuses(p, fresh().With("callback_url", p.URL+"/nowhere"), protocol.CodeCallbackNotAllowed)
	})
	s.run("as a sender that walks away", func(t *testing.T, s *stage) {
		t.Parallel()
		call := s.served(p, p.NewDelegate("a", "work", `{"input":{}}`).With("timeout_seconds", 3))
		s.awaitAbort(call)
		assert.Equal(t, "TIMEOUT", p.Await(testpeer.Result, string(call.DelegationID)).JSON().Text("status"))
	})
}
