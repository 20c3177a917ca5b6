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
	m := startConformanceMesh(t, conformanceSpec{})

	m.run("a 401 hides the cause that the log gives", func(t *testing.T, m *conformanceMesh) {
		at := func(offset time.Duration) string { return time.Now().Add(offset).UTC().Format(time.RFC3339) }
		// altered changes a header after signing.
		altered := func(name, value string) func(*testpeer.Message) {
			return func(message *testpeer.Message) { message.Header.Set(name, value) }
		}
		faults := map[string]struct {
			change func(*testpeer.Message)
			logged string
		}{
			"another key": {
				func(message *testpeer.Message) { message.Key = strings.Repeat("k", 40) },
				"wrong_signature",
			},
			"another pair's key": {
				func(message *testpeer.Message) { message.Key = meshtest.Key("p", "a") },
				"wrong_signature",
			},
			"another app's name": {func(message *testpeer.Message) { message.Sender = "a" }, "wrong_signature"},
			"another recipient":  {func(message *testpeer.Message) { message.Recipient = "a" }, "another recipient"},
			"another kind": {
				func(message *testpeer.Message) { message.Kind = testpeer.Batch },
				"wrong_signature",
			},
			"an altered depth":     {altered("X-IMDP-Delegation-Depth", "2"), "wrong_signature"},
			"an altered timestamp": {altered("X-AIGP-Timestamp", at(-time.Minute)), "wrong_signature"},
			"an old timestamp": {
				func(message *testpeer.Message) { message.Timestamp = at(-310 * time.Second) },
				"behind",
			},
			"a future timestamp": {
				func(message *testpeer.Message) { message.Timestamp = at(420 * time.Second) },
				"ahead",
			},
			"no timestamp":       {func(message *testpeer.Message) { message.Timestamp = "" }, "X-AIGP-Timestamp"},
			"no signature":       {altered("X-AIGP-Signature", ""), "X-AIGP-Signature"},
			"an unknown app":     {func(message *testpeer.Message) { message.Sender = "stranger" }, "unknown_app"},
			"a name in capitals": {func(message *testpeer.Message) { message.Sender = "P" }, "unknown_app"},
		}
		bodies := map[string]bool{}
		for to, kinds := range map[*meshtest.Node][]string{
			m.b:          {testpeer.Query, testpeer.Delegate, testpeer.Result, testpeer.Progress, testpeer.Cancel},
			m.Governance: {testpeer.Request, testpeer.Verify, testpeer.Record},
		} {
			for _, kind := range kinds {
				for name, fault := range faults {
					message := m.p.Message(to, kind, nil)
					message.RequestID = testpeer.NewID()
					fault.change(&message)
					answer := m.p.Send(message)
					require.Equal(t, http.StatusUnauthorized, answer.Status, "%s with %s", kind, name)
					assert.Empty(t, answer.Header.Get("X-AIGP-Signature"))
					bodies[string(answer.Body)] = true
					meshtest.Eventually(t, name+" is logged as "+fault.logged, func() bool {
						return len(logLines(to, message.RequestID, fault.logged)) > 0
					})
				}
			}
			assert.NotContains(t, to.Log(), meshtest.Key("p", to.ID))
		}
		assert.Len(t, bodies, 1, "every cause must look the same")
	})

	m.run("a timestamp may have any offset or fraction", func(t *testing.T, m *conformanceMesh) {
		now := time.Now().UTC()
		for _, timestamp := range []string{
			now.Format(time.RFC3339),
			now.Format("2006-01-02T15:04:05.000000+00:00"),
			now.In(time.FixedZone("", -9*3600-1800)).Format(time.RFC3339Nano),
			now.Format("2006-01-02T15:04:05.000000"),
			now.Add(-200 * time.Second).Format(time.RFC3339),
			now.Add(290 * time.Second).Format(time.RFC3339),
		} {
			message := m.p.Message(m.b, testpeer.Query, nil)
			message.Timestamp = timestamp
			answer := m.p.Send(message)
			assert.True(t, answer.Status == http.StatusOK && answer.Signed, "%s: %s", timestamp, answer)
		}
	})

	m.run("a body is verified as sent", func(t *testing.T, m *conformanceMesh) {
		const payload = `{"input":{"text":"<b> & größer 日本","n":1.10,"big":9007199254740993}}`
		msg := m.p.NewDelegate("b", "work", payload)
		m.p.Allow(m.Governance, msg)
		rest := testpeer.Encode(msg.Without("timeout_seconds"))
		message := m.p.Message(m.b, testpeer.Delegate, " {\r\n\t\"timeout_seconds\"  :120 ,\n"+string(rest[1:])+"\n")

		for _, body := range [][]byte{
			bytes.Replace(message.Body, []byte("<b>"), []byte("<i>"), 1),
			bytes.TrimSuffix(message.Body, []byte("\n")),
		} {
			changed := message
			changed.Body, changed.Header = body, http.Header{"X-Aigp-Signature": {"hmac-sha256=" + message.Signature()}}
			assert.Equal(t, http.StatusUnauthorized, m.p.Send(changed).Status)
		}
		require.Equal(t, http.StatusAccepted, m.p.Send(message).Status)
		assert.Contains(t, string(m.awaitCall(msg.ID(), 1).Body), payload)
	})

	m.run("a redirect is never followed", func(t *testing.T, m *conformanceMesh) {
		var followed atomic.Int32
		elsewhere := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { followed.Add(1) }))
		defer elsewhere.Close()
		redirect := testpeer.Reply{
			Status: http.StatusTemporaryRedirect,
			Header: http.Header{"Location": {elsewhere.URL + "/imdp/v1/result"}},
		}
		m.p.Always(testpeer.Result, redirect)
		m.p.Always(testpeer.Delegate, redirect)

		msg := m.p.NewDelegate("b", "echo", emptyInput)
		m.delegateFromPeer(msg)
		m.awaitRetry(m.p, testpeer.Result, msg.ID())
		m.awaitRetry(m.p, testpeer.Delegate, m.ask(requestFor("lookup")))
		assert.Zero(t, followed.Load())
	})
}

// awaitRetry waits until a peer has had a message twice, which shows that the first answer decided nothing.
func (m *conformanceMesh) awaitRetry(p *testpeer.Peer, kind, id string) []testpeer.Message {
	m.t.Helper()
	meshtest.Eventually(m.t, kind+" is sent again", func() bool { return len(p.Received(kind, id)) > 1 })
	return p.Received(kind, id)
}

// startWithPlayedGovernance starts a and b. They call the returned test peer in place of governance.
func startWithPlayedGovernance(t *testing.T) (m *conformanceMesh, governance *testpeer.Peer, allow testpeer.Reply) {
	governance = testpeer.New(t, "governance")
	allow = testpeer.Reply{
		Status: http.StatusOK,
		Body:   `{"decision":"ALLOW","governance":{"app_id":"a","models":[],"consent_tier":0}}`,
	}
	governance.Always(testpeer.Request, allow)
	governance.Always(testpeer.Verify, allow)
	governance.Always(testpeer.Record, testpeer.Reply{Status: http.StatusOK, Body: `{"refused":[]}`})
	m = newConformanceMesh(t, conformanceSpec{Spec: meshtest.Spec{Front: func(appID, target string) string {
		if appID == governance.ID {
			return governance.URL
		}
		return target
	}}})
	m.a.Start()
	m.b.Start()
	return m, governance, allow
}

func TestAnUnsignedAnswerCountsAsNone(t *testing.T) {
	t.Parallel()
	m, governance, allow := startWithPlayedGovernance(t)
	accept := testpeer.Reply{Status: http.StatusAccepted}

	m.run("manifest", func(t *testing.T, m *conformanceMesh) {
		manifest := testpeer.Manifest("p", "lookup")
		m.p.Always(testpeer.Query, testpeer.Reply{Status: http.StatusOK, Body: manifest, Unsigned: true})
		defer m.p.Always(testpeer.Query, testpeer.Reply{Status: http.StatusOK, Body: manifest})
		m.awaitEnd(m.ask(requestFor("lookup").With("delegate", "p")), "REJECTED", "CAPABILITY_UNAVAILABLE")
		assert.Empty(t, m.p.Received(testpeer.Delegate, ""))
	})

	for name, body := range map[string]any{"ALLOW": allow.Body, "DENY": `{"decision":"DENY","reason_code":"NO_RULE"}`} {
		m.run(name, func(t *testing.T, m *conformanceMesh) {
			governance.Always(testpeer.Request, testpeer.Reply{Status: http.StatusOK, Body: body, Unsigned: true})
			id := m.ask(requestFor("lookup").With("delegate", "p"))
			m.awaitRetry(governance, testpeer.Request, id)
			assert.Equal(t, "governance", m.get(id).Text("waiting_for"))
			assert.Empty(t, m.p.Received(testpeer.Delegate, id))
			governance.Always(testpeer.Request, allow)
			m.awaitField(id, "status", "RUNNING")
		})
	}

	m.run("ALLOW to a VERIFY", func(t *testing.T, m *conformanceMesh) {
		governance.Always(testpeer.Verify, testpeer.Reply{Status: http.StatusOK, Body: allow.Body, Unsigned: true})
		msg := m.p.NewDelegate("b", "echo", emptyInput)
		assert.Equal(t, http.StatusServiceUnavailable, m.p.Post(m.b, testpeer.Delegate, msg).Status)
		assert.Empty(t, m.callsFor(msg.ID()))
		governance.Always(testpeer.Verify, allow)
		assert.Equal(t, http.StatusAccepted, m.p.Post(m.b, testpeer.Delegate, msg).Status, "a 503 is not final")
	})

	for name, script := range map[string]func(testpeer.Message) testpeer.Reply{
		"acceptance": func(testpeer.Message) testpeer.Reply {
			return testpeer.Reply{Status: http.StatusAccepted, Unsigned: true}
		},
		"refusal": func(message testpeer.Message) testpeer.Reply {
			return testpeer.Reply{
				Status:   http.StatusForbidden,
				Body:     testpeer.Failure(message.RequestID, "REJECTED", "GOVERNANCE_DENIED"),
				Unsigned: true,
			}
		},
		"acceptance signed for another request": func(message testpeer.Message) testpeer.Reply {
			message.RequestID = "other"
			return testpeer.Reply{
				Status: http.StatusAccepted,
				Header: http.Header{
					"X-Aigp-Signature": {"hmac-sha256=" + message.AnswerSignature(http.StatusAccepted, nil)},
				},
			}
		},
		"401 to a later try": func(message testpeer.Message) testpeer.Reply {
			if len(m.p.Received(message.Kind, message.RequestID)) == 1 {
				return testpeer.Reply{Status: http.StatusBadGateway, Unsigned: true}
			}
			return testpeer.Reply{Status: http.StatusUnauthorized, Unsigned: true}
		},
	} {
		m.run(name, func(t *testing.T, m *conformanceMesh) {
			m.p.On(testpeer.Delegate, script)
			id := m.ask(requestFor("lookup").With("delegate", "p"))
			tries := m.awaitRetry(m.p, testpeer.Delegate, id)
			assert.NotEqual(t, tries[0].Timestamp, tries[1].Timestamp, "each try is signed anew")
			m.awaitField(id, "waiting_for", "peer")
			m.p.Always(testpeer.Delegate, accept)
			m.awaitField(id, "status", "RUNNING")
		})
	}

	for name, status := range map[string]int{
		"acknowledgement of a result": http.StatusOK,
		"401 to a result":             http.StatusUnauthorized,
	} {
		m.run(name, func(t *testing.T, m *conformanceMesh) {
			m.p.Always(testpeer.Result, testpeer.Reply{Status: status, Unsigned: true})
			defer m.p.Always(testpeer.Result, testpeer.Reply{Status: http.StatusOK})
			msg := m.p.NewDelegate("b", "echo", emptyInput)
			require.Equal(t, http.StatusAccepted, m.p.Post(m.b, testpeer.Delegate, msg).Status)
			tries := m.awaitRetry(m.p, testpeer.Result, msg.ID())
			assert.Equal(t, tries[0].Body, tries[1].Body)
		})
	}
}

func TestA401ToAFirstTryFailsFast(t *testing.T) {
	t.Parallel()
	m, governance, allow := startWithPlayedGovernance(t)
	for _, step := range []struct {
		party *testpeer.Peer
		kind  string
		fixed testpeer.Reply
	}{
		{m.p, testpeer.Query, testpeer.Reply{Status: http.StatusOK, Body: testpeer.Manifest("p", "lookup")}},
		{governance, testpeer.Request, allow},
		{m.p, testpeer.Delegate, testpeer.Reply{Status: http.StatusAccepted}},
	} {
		m.run(step.kind, func(t *testing.T, m *conformanceMesh) {
			step.party.Always(step.kind, testpeer.Reply{Status: http.StatusUnauthorized, Unsigned: true})
			defer step.party.Always(step.kind, step.fixed)
			// The key is as wrong for a later delegation as for the first.
			for range 5 {
				d := m.awaitEnd(m.ask(requestFor("lookup").With("delegate", "p")), "REJECTED", "AUTHENTICATION_FAILED")
				assert.Regexp(t, `^`+step.party.ID+` .*\bkey\b`, d.Text("error.message"))
			}
		})
	}
}
