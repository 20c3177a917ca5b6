package e2e

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/localclient"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

func TestAnIdempotencyKey(t *testing.T) {
	t.Parallel()
	const key = "Idempotency-Key"
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		m := startConformanceMesh(t, conformanceSpec{Spec: meshtest.Spec{NewStore: newStore}})

		m.run("gives a repeat the first delegation, and another body 409", func(t *testing.T, m *conformanceMesh) {
			id := m.ask(requestFor("work"), key, "k1")
			assert.Equal(t, id, m.ask(requestFor("work"), key, "k1"))
			m.awaitCall(id, 1).answer(http.StatusOK, `{"data":"once"}`)
			assert.Equal(t, m.awaitEnd(id, "SUCCESS", ""),
				m.sendOK(m.a.Client, "POST /v1/delegations", requestFor("work"), key, "k1"))
			for _, other := range []testpeer.Object{
				requestFor("echo"),
				requestFor("work").With("user_id", "u"),
				requestFor("work").With("context", testpeer.Raw(`{"input":{},"withheld":1}`)),
			} {
				assert.Equal(t, http.StatusConflict,
					m.send(m.a.Client, "POST /v1/delegations", other, key, "k1").Status)
			}
			assert.Len(t, m.callsFor(""), 1)
			assert.NotEqual(t, id, m.ask(requestFor("work"), key, "K1"))
		})

		m.run("makes one delegation of concurrent twins", func(t *testing.T, m *conformanceMesh) {
			ids := make([]string, 16)
			var copies sync.WaitGroup
			for i := range ids {
				copies.Go(func() {
					answer := m.send(m.a.Client, "POST /v1/delegations?wait=60", requestFor("echo"), key, "twins")
					assert.Equal(t, "SUCCESS", answer.JSON().Text("status"), "%s", answer)
					ids[i] = answer.JSON().ID()
				})
			}
			copies.Wait()
			assert.Equal(t, m.listed(m.a.Client, "delegations", "capability_id=echo"), slices.Compact(ids))
			assert.Len(t, m.callsFor(ids[0]), 1)
		})

		m.run("is freed by a retryable rejection alone", func(t *testing.T, m *conformanceMesh) {
			for name, c := range map[string]struct {
				status           string
				retryable, freed bool
			}{
				"busy":      {"REJECTED", true, true},
				"never":     {"REJECTED", false, false},
				"half-done": {"FAILED", true, false},
			} {
				id := m.ask(requestFor("lookup"), key, name)
				m.p.Await(testpeer.Delegate, id)
				m.postResult(testpeer.Failure(id, c.status, "").
					With("error", testpeer.Object{"code": "NO", "message": name, "retryable": c.retryable}))
				m.awaitEnd(id, c.status, "NO")
				second := m.ask(requestFor("lookup"), key, name)
				assert.Equal(t, c.freed, second != id, name)
				assert.Equal(t, second, m.ask(requestFor("lookup"), key, name))
			}
		})
	})
}

// listed walks the pages of /v1/delegations or /v1/tasks, two at a time, and returns the ids.
func (m *conformanceMesh) listed(c *localclient.Client, what, filter string) (ids []string) {
	m.t.Helper()
	for cursor := ""; ; {
		page := m.sendOK(c, "GET /v1/"+what+"?limit=2&"+filter+cursor, nil)
		require.LessOrEqual(m.t, len(page.List(what)), 2)
		for _, item := range page.List(what) {
			ids = append(ids, item.ID())
		}
		if page.Text("next_cursor") == "" {
			return ids
		}
		cursor = "&cursor=" + page.Text("next_cursor")
	}
}

func TestListsArePagedFilteredAndFreeOfPayloads(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		m := startConformanceMesh(t, conformanceSpec{Spec: meshtest.Spec{NewStore: newStore}})
		assert.Equal(t, []any{}, m.sendOK(m.a.Client, "GET /v1/delegations", nil).Get("delegations"))
		var echoes []string
		for range 5 {
			id := m.ask(requestFor("echo").With("context", testpeer.Raw(`{"input":"confidential"}`)))
			m.awaitEnd(id, "SUCCESS", "")
			echoes = slices.Insert(echoes, 0, id)
		}
		rejected, running := m.ask(requestFor("absent")), m.askPeer().ID()
		m.awaitField(running, "status", "RUNNING")
		inbound := m.p.NewDelegate("b", "work", emptyInput)
		m.delegateFromPeer(inbound)
		m.awaitCall(inbound.ID(), 1)

		for filter, want := range map[string][]string{
			"":                          append([]string{running, rejected}, echoes...),
			"capability_id=echo":        echoes,
			"delegate=p":                {running},
			"status=RUNNING":            {running},
			"status=REJECTED":           {rejected},
			"status=SUCCESS&delegate=b": echoes,
			"status=SUCCESS&delegate=p": nil,
		} {
			assert.Equal(t, want, m.listed(m.a.Client, "delegations", filter), filter)
		}
		for filter, want := range map[string][]string{
			"":               append([]string{inbound.ID()}, echoes...),
			"sender=a":       echoes,
			"originator=p":   {inbound.ID()},
			"status=RUNNING": {inbound.ID()},
		} {
			assert.Equal(t, want, m.listed(m.b.Client, "tasks", filter), filter)
		}
		assert.NotContains(t,
			m.send(m.a.Client, "GET /v1/delegations", nil).String()+m.send(m.b.Client, "GET /v1/tasks", nil).String(),
			"confidential")

		cursor := m.sendOK(m.a.Client, "GET /v1/delegations?limit=2", nil).Text("next_cursor")
		m.ask(requestFor("absent"))
		assert.Equal(t, echoes[0],
			m.sendOK(m.a.Client, "GET /v1/delegations?cursor="+cursor, nil).Text("delegations.0.delegation_id"),
			"a new row shifts no page")
	})
}

func TestTheLocalListeners(t *testing.T) {
	t.Parallel()
	m := newConformanceMesh(t, conformanceSpec{})
	m.a.Env = []string{"IMDP_LOCAL_PUBLIC_URL=https://sidecar.test"}
	m.Start()
	listeners := map[*localclient.Client]string{m.a.Client: "GET /v1/delegations", m.Governance.Client: "GET /v1/usage"}

	m.run("want their own token", func(t *testing.T, m *conformanceMesh) {
		for c, route := range listeners {
			for _, authorization := range []string{
				"",
				"Bearer ",
				"Bearer " + m.b.Token,
				"Basic " + c.Token,
				"Bearer " + c.Token + "x",
			} {
				assert.Equal(t, http.StatusUnauthorized, m.send(c, route, nil, "Authorization", authorization).Status,
					authorization)
			}
		}
	})

	m.run("turn away a foreign Host or Origin", func(t *testing.T, m *conformanceMesh) {
		for c, route := range listeners {
			port := c.URL[strings.LastIndex(c.URL, ":"):]
			for _, header := range [][]string{
				{"Host", "rebound.test" + port}, {"Host", "localhost.rebound.test"},
				{"Host", "rebound.test", "Origin", "http://rebound.test"},
				{"Origin", "http://page.test"}, {"Origin", "null"}, {"Origin", m.b.Client.URL},
			} {
				assert.Equal(t, http.StatusForbidden, m.send(c, route, nil, header...).Status, "%s %v", route, header)
			}
			m.sendOK(c, route, nil, "Host", "localhost"+port)
			m.sendOK(c, route, nil, "Origin", c.URL)
		}
		assert.Equal(t, http.StatusForbidden,
			m.send(m.a.Client, "POST /v1/delegations", requestFor("echo"), "Origin", "http://page.test").Status)
		m.sendOK(m.a.Client, "GET /v1/peers", nil, "Host", "sidecar.test", "Origin", "https://sidecar.test")
	})

	m.run("name the fault in a malformed call", func(t *testing.T, m *conformanceMesh) {
		for _, c := range []struct {
			route   string
			body    any
			atFault string
		}{
			{"POST /v1/delegations", requestFor("echo").Without("capability_id"), "capability_id"},
			{"POST /v1/delegations", requestFor("echo").With("context", []int{1}), "context"},
			{"POST /v1/delegations", requestFor("echo").With("timeout_seconds", 0), "timeout_seconds"},
			{"POST /v1/delegations", requestFor("echo").With("timeout_seconds", "60"), "timeout_seconds"},
			{"POST /v1/delegations", requestFor("echo").With("delegation_depth", 0), "delegation_depth"},
			{"POST /v1/delegations", `{"capability_id":"echo","capability_id":"work"}`, "capability_id"},
			{"POST /v1/delegations", "capability_id=echo", "body"},
			{"POST /v1/delegations?wait=soon", requestFor("echo"), "wait"},
			{"POST /v1/delegations?dryrun=true", requestFor("echo"), "dryrun"},
			{"GET /v1/delegations?limit=0", nil, "limit"},
			{"GET /v1/delegations?cursor=x", nil, "cursor"},
			{"GET /v1/tasks?status=DONE", nil, "status"},
		} {
			answer := m.send(m.a.Client, c.route, c.body)
			assert.Equal(t, http.StatusBadRequest, answer.Status, "%s", answer)
			assert.Equal(t, "application/problem+json", answer.Header.Get("Content-Type"))
			assert.Contains(t, answer.JSON().Text("detail"), c.atFault)
		}
		assert.Empty(t, m.listed(m.a.Client, "delegations", ""))
	})

	m.run("answer 200 at the end and 202 before it", func(t *testing.T, m *conformanceMesh) {
		for _, capabilityID := range []string{"echo", "absent"} {
			assert.Equal(t, http.StatusOK,
				m.send(m.a.Client, "POST /v1/delegations?wait=60", requestFor(capabilityID)).Status)
		}
		open := m.send(m.a.Client, "POST /v1/delegations?wait=0.1", requestFor("work"))
		assert.Equal(t, http.StatusAccepted, open.Status)
		assert.Equal(t, open.JSON().ID(), m.sendOK(m.a.Client, "GET "+open.Header.Get("Location"), nil).ID())
		assert.Equal(t, http.StatusNotFound, m.send(m.a.Client, "GET /v1/delegations/"+testpeer.NewID(), nil).Status)
	})
}
