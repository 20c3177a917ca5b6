package e2e

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

func TestSignedRequests(t *testing.T) {
	t.Parallel()
	s := startStand(t, standOptions{})

	s.run("a 401 hides the cause that the log gives", func(t *testing.T, s *stand) {
		at := func(offset time.Duration) string { return time.Now().Add(offset).UTC().Format(time.RFC3339) }
		// altered changes a header after signing.
		altered := func(name, value string) func(*testpeer.Message) {
			return func(m *testpeer.Message) { m.Header.Set(name, value) }
		}
		faults := map[string]struct {
			spoil  func(*testpeer.Message)
			logged string
		}{
			"another key":          {func(m *testpeer.Message) { m.Key = strings.Repeat("k", 40) }, "wrong_signature"},
			"another pair's key":   {func(m *testpeer.Message) { m.Key = meshtest.Key("p", "a") }, "wrong_signature"},
			"another app's name":   {func(m *testpeer.Message) { m.Sender = "a" }, "wrong_signature"},
			"another recipient":    {func(m *testpeer.Message) { m.Recipient = "a" }, "another recipient"},
			"another kind":         {func(m *testpeer.Message) { m.Kind = testpeer.Batch }, "wrong_signature"},
			"an altered depth":     {altered("X-IMDP-Delegation-Depth", "2"), "wrong_signature"},
			"an altered timestamp": {altered("X-AIGP-Timestamp", at(-time.Minute)), "wrong_signature"},
			"an old timestamp":     {func(m *testpeer.Message) { m.Timestamp = at(-310 * time.Second) }, "behind"},
			"a future timestamp":   {func(m *testpeer.Message) { m.Timestamp = at(420 * time.Second) }, "ahead"},
			"no timestamp":         {func(m *testpeer.Message) { m.Timestamp = "" }, "X-AIGP-Timestamp"},
			"no signature":         {altered("X-AIGP-Signature", ""), "X-AIGP-Signature"},
			"an unknown app":       {func(m *testpeer.Message) { m.Sender = "stranger" }, "unknown_app"},
			"a name in capitals":   {func(m *testpeer.Message) { m.Sender = "P" }, "unknown_app"},
		}
		bodies := map[string]bool{}
		for to, kinds := range map[*meshtest.Node][]string{
			s.b:          {testpeer.Query, testpeer.Delegate, testpeer.Result, testpeer.Progress, testpeer.Cancel},
			s.Governance: {testpeer.Request, testpeer.Verify, testpeer.Record},
		} {
			for _, kind := range kinds {
				for name, fault := range faults {
					m := s.p.Message(to, kind, nil)
					m.RequestID = testpeer.NewID()
					fault.spoil(&m)
					answer := s.p.Send(m)
					require.Equal(t, http.StatusUnauthorized, answer.Status, "%s with %s", kind, name)
					assert.Empty(t, answer.Header.Get("X-AIGP-Signature"))
					bodies[string(answer.Body)] = true
					meshtest.Eventually(
						t,
						name+" is logged as "+fault.logged,
						func() bool { return len(s.logLines(to, m.RequestID, fault.logged)) > 0 },
					)
				}
			}
			assert.NotContains(t, to.Log(), meshtest.Key("p", to.ID))
		}
		assert.Len(t, bodies, 1, "every cause must look the same")
	})

	s.run("a timestamp may have any offset or fraction", func(t *testing.T, s *stand) {
		now := time.Now().UTC()
		for _, timestamp := range []string{
			now.Format(time.RFC3339),
			now.Format("2006-01-02T15:04:05.000000+00:00"),
			now.In(time.FixedZone("", -9*3600-1800)).Format(time.RFC3339Nano),
			now.Format("2006-01-02T15:04:05.000000"),
			now.Add(-200 * time.Second).Format(time.RFC3339),
			now.Add(290 * time.Second).Format(time.RFC3339),
		} {
			m := s.p.Message(s.b, testpeer.Query, nil)
			m.Timestamp = timestamp
			answer := s.p.Send(m)
			assert.True(t, answer.Status == http.StatusOK && answer.Signed, "%s: %s", timestamp, answer)
		}
	})

	s.run("a body is verified as sent", func(t *testing.T, s *stand) {
		const payload = `{"input":{"text":"<b> & größer 日本","n":1.10,"big":9007199254740993}}`
		msg := s.p.NewDelegate("b", "work", payload)
		s.p.Allow(s.Governance, msg)
		rest := testpeer.Encode(msg.Without("timeout_seconds"))
		m := s.p.Message(s.b, testpeer.Delegate, " {\r\n\t\"timeout_seconds\"  :120 ,\n"+string(rest[1:])+"\n")

		for _, body := range [][]byte{bytes.Replace(m.Body, []byte("<b>"), []byte("<i>"), 1), bytes.TrimSuffix(m.Body, []byte("\n"))} {
			changed := m
			changed.Body, changed.Header = body, http.Header{"X-Aigp-Signature": {"hmac-sha256=" + m.Signature()}}
			assert.Equal(t, http.StatusUnauthorized, s.p.Send(changed).Status)
		}
		require.Equal(t, http.StatusAccepted, s.p.Send(m).Status)
		assert.Contains(t, string(s.task(msg.ID(), 1).body), payload)
	})

	s.run("a redirect is never followed", func(t *testing.T, s *stand) {
		var followed atomic.Int32
		elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { followed.Add(1) }))
		defer elsewhere.Close()
		redirect := testpeer.Reply{
			Status: http.StatusTemporaryRedirect,
			Header: http.Header{"Location": {elsewhere.URL + "/imdp/v1/result"}},
		}
		s.p.Always(testpeer.Result, redirect)
		s.p.Always(testpeer.Delegate, redirect)

		msg := s.p.NewDelegate("b", "echo", emptyInput)
		s.submit(msg)
		s.triedAgain(s.p, testpeer.Result, msg.ID())
		s.triedAgain(s.p, testpeer.Delegate, s.ask(asking("lookup")))
		assert.Zero(t, followed.Load())
	})
}

// triedAgain waits until a peer has had a message twice, which shows that the first answer decided nothing.
func (s *stand) triedAgain(p *testpeer.Peer, kind, id string) []testpeer.Message {
	s.t.Helper()
	meshtest.Eventually(s.t, kind+" is sent again", func() bool { return len(p.Received(kind, id)) > 1 })
	return p.Received(kind, id)
}

// startWithPlayedGovernance is a stand whose sidecars call the peer that it returns in place of governance.
func startWithPlayedGovernance(t *testing.T) (s *stand, governance *testpeer.Peer, allow testpeer.Reply) {
	governance = testpeer.New(t, "governance")
	allow = testpeer.Reply{
		Status: http.StatusOK,
		Body:   `{"decision":"ALLOW","governance":{"app_id":"a","models":[],"consent_tier":0}}`,
	}
	governance.Always(testpeer.Request, allow)
	governance.Always(testpeer.Verify, allow)
	governance.Always(testpeer.Record, testpeer.Reply{Status: http.StatusOK, Body: `{"refused":[]}`})
	s = newStand(t, standOptions{Spec: meshtest.Spec{Front: func(appID, target string) string {
		if appID == governance.ID {
			return governance.URL
		}
		return target
	}}})
	s.a.Start()
	s.b.Start()
	return s, governance, allow
}

func TestAnUnsignedAnswerCountsAsNone(t *testing.T) {
	t.Parallel()
	s, governance, allow := startWithPlayedGovernance(t)
	accept := testpeer.Reply{Status: http.StatusAccepted}

	s.run("manifest", func(t *testing.T, s *stand) {
		manifest := testpeer.Manifest("p", "lookup")
		s.p.Always(testpeer.Query, testpeer.Reply{Status: http.StatusOK, Body: manifest, Unsigned: true})
		defer s.p.Always(testpeer.Query, testpeer.Reply{Status: http.StatusOK, Body: manifest})
		s.ends(s.ask(asking("lookup").With("delegate", "p")), "REJECTED", "CAPABILITY_UNAVAILABLE")
		assert.Empty(t, s.p.Received(testpeer.Delegate, ""))
	})

	for name, body := range map[string]any{"ALLOW": allow.Body, "DENY": `{"decision":"DENY","reason_code":"NO_RULE"}`} {
		s.run(name, func(t *testing.T, s *stand) {
			governance.Always(testpeer.Request, testpeer.Reply{Status: http.StatusOK, Body: body, Unsigned: true})
			id := s.ask(asking("lookup").With("delegate", "p"))
			s.triedAgain(governance, testpeer.Request, id)
			assert.Equal(t, "governance", s.get(id).Text("waiting_for"))
			assert.Empty(t, s.p.Received(testpeer.Delegate, id))
			governance.Always(testpeer.Request, allow)
			s.reaches(id, "status", "RUNNING")
		})
	}

	s.run("ALLOW to a VERIFY", func(t *testing.T, s *stand) {
		governance.Always(testpeer.Verify, testpeer.Reply{Status: http.StatusOK, Body: allow.Body, Unsigned: true})
		msg := s.p.NewDelegate("b", "echo", emptyInput)
		assert.Equal(t, http.StatusServiceUnavailable, s.p.Post(s.b, testpeer.Delegate, msg).Status)
		assert.Empty(t, s.agent.calls(msg.ID()))
		governance.Always(testpeer.Verify, allow)
		assert.Equal(t, http.StatusAccepted, s.p.Post(s.b, testpeer.Delegate, msg).Status, "a 503 is not final")
	})

	for name, script := range map[string]func(testpeer.Message) testpeer.Reply{
		"acceptance": func(testpeer.Message) testpeer.Reply {
			return testpeer.Reply{Status: http.StatusAccepted, Unsigned: true}
		},
		"refusal": func(m testpeer.Message) testpeer.Reply {
			return testpeer.Reply{Status: http.StatusForbidden, Body: testpeer.Failure(m.RequestID, "REJECTED", "GOVERNANCE_DENIED"), Unsigned: true}
		},
		"acceptance signed for another request": func(m testpeer.Message) testpeer.Reply {
			m.RequestID = "other"
			return testpeer.Reply{Status: http.StatusAccepted, Header: http.Header{"X-Aigp-Signature": {"hmac-sha256=" + m.AnswerSignature(http.StatusAccepted, nil)}}}
		},
		"401 to a later try": func(m testpeer.Message) testpeer.Reply {
			if len(s.p.Received(m.Kind, m.RequestID)) == 1 {
				return testpeer.Reply{Status: http.StatusBadGateway, Unsigned: true}
			}
			return testpeer.Reply{Status: http.StatusUnauthorized, Unsigned: true}
		},
	} {
		s.run(name, func(t *testing.T, s *stand) {
			s.p.On(testpeer.Delegate, script)
			id := s.ask(asking("lookup").With("delegate", "p"))
			tries := s.triedAgain(s.p, testpeer.Delegate, id)
			assert.NotEqual(t, tries[0].Timestamp, tries[1].Timestamp, "each try is signed anew")
			s.reaches(id, "waiting_for", "peer")
			s.p.Always(testpeer.Delegate, accept)
			s.reaches(id, "status", "RUNNING")
		})
	}

	for name, status := range map[string]int{"acknowledgement of a result": http.StatusOK, "401 to a result": http.StatusUnauthorized} {
		s.run(name, func(t *testing.T, s *stand) {
			s.p.Always(testpeer.Result, testpeer.Reply{Status: status, Unsigned: true})
			defer s.p.Always(testpeer.Result, testpeer.Reply{Status: http.StatusOK})
			msg := s.p.NewDelegate("b", "echo", emptyInput)
			require.Equal(t, http.StatusAccepted, s.p.Post(s.b, testpeer.Delegate, msg).Status)
			tries := s.triedAgain(s.p, testpeer.Result, msg.ID())
			assert.Equal(t, tries[0].Body, tries[1].Body)
		})
	}
}

func TestA401ToAFirstTryFailsFast(t *testing.T) {
	t.Parallel()
	s, governance, allow := startWithPlayedGovernance(t)
	for _, step := range []struct {
		party  *testpeer.Peer
		kind   string
		mended testpeer.Reply
	}{
		{s.p, testpeer.Query, testpeer.Reply{Status: http.StatusOK, Body: testpeer.Manifest("p", "lookup")}},
		{governance, testpeer.Request, allow},
		{s.p, testpeer.Delegate, testpeer.Reply{Status: http.StatusAccepted}},
	} {
		s.run(step.kind, func(t *testing.T, s *stand) {
			step.party.Always(step.kind, testpeer.Reply{Status: http.StatusUnauthorized, Unsigned: true})
			defer step.party.Always(step.kind, step.mended)
			// The key is as wrong for a later delegation as for the first.
			for range 5 {
				d := s.ends(s.ask(asking("lookup").With("delegate", "p")), "REJECTED", "AUTHENTICATION_FAILED")
				assert.Regexp(t, `^`+step.party.ID+` .*\bkey\b`, d.Text("error.message"))
			}
		})
	}
}
