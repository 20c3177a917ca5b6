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
		s := startStand(t, standOptions{Spec: meshtest.Spec{NewStore: newStore}})

		s.run("gives a repeat the first delegation, and another body 409", func(t *testing.T, s *stand) {
			id := s.ask(asking("work"), key, "k1")
			assert.Equal(t, id, s.ask(asking("work"), key, "k1"))
			s.task(id, 1).answer(http.StatusOK, `{"data":"once"}`)
			assert.Equal(
				t,
				s.ends(id, "SUCCESS", ""),
				s.ok(s.a.Client, "POST /v1/delegations", asking("work"), key, "k1"),
			)
			for _, other := range []testpeer.Object{
				asking("echo"), asking("work").With("user_id", "u"), asking("work").With("context", testpeer.Raw(`{"input":{},"withheld":1}`)),
			} {
				assert.Equal(
					t,
					http.StatusConflict,
					s.call(s.a.Client, "POST /v1/delegations", other, key, "k1").Status,
				)
			}
			assert.Len(t, s.agent.calls(""), 1)
			assert.NotEqual(t, id, s.ask(asking("work"), key, "K1"))
		})

		s.run("makes one delegation of concurrent twins", func(t *testing.T, s *stand) {
			ids := make([]string, 16)
			var twins sync.WaitGroup
			for i := range ids {
				twins.Go(func() {
					answer := s.call(s.a.Client, "POST /v1/delegations?wait=60", asking("echo"), key, "twins")
					assert.Equal(t, "SUCCESS", answer.JSON().Text("status"), "%s", answer)
					ids[i] = answer.JSON().ID()
				})
			}
			twins.Wait()
			assert.Equal(t, s.listed(s.a.Client, "delegations", "capability_id=echo"), slices.Compact(ids))
			assert.Len(t, s.agent.calls(ids[0]), 1)
		})

		s.run("is freed by a retryable rejection alone", func(t *testing.T, s *stand) {
			for name, c := range map[string]struct {
				status           string
				retryable, freed bool
			}{"busy": {"REJECTED", true, true}, "never": {"REJECTED", false, false}, "half-done": {"FAILED", true, false}} {
				id := s.ask(asking("lookup"), key, name)
				s.p.Await(testpeer.Delegate, id)
				s.report(
					testpeer.Failure(id, c.status, "").
						With("error", testpeer.Object{"code": "NO", "message": name, "retryable": c.retryable}),
				)
				s.ends(id, c.status, "NO")
				second := s.ask(asking("lookup"), key, name)
				assert.Equal(t, c.freed, second != id, name)
				assert.Equal(t, second, s.ask(asking("lookup"), key, name))
			}
		})
	})
}

// listed walks the pages of /v1/delegations or /v1/tasks, two at a time, and returns the ids.
func (s *stand) listed(c *localclient.Client, what, filter string) (ids []string) {
	s.t.Helper()
	for cursor := ""; ; {
		page := s.ok(c, "GET /v1/"+what+"?limit=2&"+filter+cursor, nil)
		require.LessOrEqual(s.t, len(page.List(what)), 2)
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
		s := startStand(t, standOptions{Spec: meshtest.Spec{NewStore: newStore}})
		assert.Equal(t, []any{}, s.ok(s.a.Client, "GET /v1/delegations", nil).Get("delegations"))
		var echoes []string
		for range 5 {
			id := s.ask(asking("echo").With("context", testpeer.Raw(`{"input":"confidential"}`)))
			s.ends(id, "SUCCESS", "")
			echoes = slices.Insert(echoes, 0, id)
		}
		rejected, running := s.ask(asking("absent")), s.askPeer().ID()
		s.reaches(running, "status", "RUNNING")
		inbound := s.p.NewDelegate("b", "work", emptyInput)
		s.submit(inbound)
		s.task(inbound.ID(), 1)

		for filter, want := range map[string][]string{
			"":                          append([]string{running, rejected}, echoes...),
			"capability_id=echo":        echoes,
			"delegate=p":                {running},
			"status=RUNNING":            {running},
			"status=REJECTED":           {rejected},
			"status=SUCCESS&delegate=b": echoes,
			"status=SUCCESS&delegate=p": nil,
		} {
			assert.Equal(t, want, s.listed(s.a.Client, "delegations", filter), filter)
		}
		for filter, want := range map[string][]string{
			"": append([]string{inbound.ID()}, echoes...), "sender=a": echoes, "originator=p": {inbound.ID()}, "status=RUNNING": {inbound.ID()},
		} {
			assert.Equal(t, want, s.listed(s.b.Client, "tasks", filter), filter)
		}
		assert.NotContains(
			t,
			s.call(s.a.Client, "GET /v1/delegations", nil).String()+s.call(s.b.Client, "GET /v1/tasks", nil).String(),
			"confidential",
		)

		cursor := s.ok(s.a.Client, "GET /v1/delegations?limit=2", nil).Text("next_cursor")
		s.ask(asking("absent"))
		assert.Equal(
			t,
			echoes[0],
			s.ok(s.a.Client, "GET /v1/delegations?cursor="+cursor, nil).Text("delegations.0.delegation_id"),
			"a new row shifts no page",
		)
	})
}

func TestTheLocalListeners(t *testing.T) {
	t.Parallel()
	s := newStand(t, standOptions{})
	s.a.Env = []string{"IMDP_LOCAL_PUBLIC_URL=https://sidecar.test"}
	s.Start()
	listeners := map[*localclient.Client]string{s.a.Client: "GET /v1/delegations", s.Governance.Client: "GET /v1/usage"}

	s.run("want their own token", func(t *testing.T, s *stand) {
		for c, route := range listeners {
			for _, authorization := range []string{"", "Bearer ", "Bearer " + s.b.Token, "Basic " + c.Token, "Bearer " + c.Token + "x"} {
				assert.Equal(
					t,
					http.StatusUnauthorized,
					s.call(c, route, nil, "Authorization", authorization).Status,
					authorization,
				)
			}
		}
	})

	s.run("turn away a foreign Host or Origin", func(t *testing.T, s *stand) {
		for c, route := range listeners {
			port := c.URL[strings.LastIndex(c.URL, ":"):]
			for _, header := range [][]string{
				{"Host", "rebound.test" + port}, {"Host", "localhost.rebound.test"}, {"Host", "rebound.test", "Origin", "http://rebound.test"},
				{"Origin", "http://page.test"}, {"Origin", "null"}, {"Origin", s.b.Client.URL},
			} {
				assert.Equal(t, http.StatusForbidden, s.call(c, route, nil, header...).Status, "%s %v", route, header)
			}
			s.ok(c, route, nil, "Host", "localhost"+port)
			s.ok(c, route, nil, "Origin", c.URL)
		}
		assert.Equal(
			t,
			http.StatusForbidden,
			s.call(s.a.Client, "POST /v1/delegations", asking("echo"), "Origin", "http://page.test").Status,
		)
		s.ok(s.a.Client, "GET /v1/peers", nil, "Host", "sidecar.test", "Origin", "https://sidecar.test")
	})

	s.run("name the fault in a malformed call", func(t *testing.T, s *stand) {
		for _, c := range []struct {
			route   string
			body    any
			culprit string
		}{
			{"POST /v1/delegations", asking("echo").Without("capability_id"), "capability_id"},
			{"POST /v1/delegations", asking("echo").With("context", []int{1}), "context"},
			{"POST /v1/delegations", asking("echo").With("timeout_seconds", 0), "timeout_seconds"},
			{"POST /v1/delegations", asking("echo").With("timeout_seconds", "60"), "timeout_seconds"},
			{"POST /v1/delegations", asking("echo").With("delegation_depth", 0), "delegation_depth"},
			{"POST /v1/delegations", `{"capability_id":"echo","capability_id":"work"}`, "capability_id"},
			{"POST /v1/delegations", "capability_id=echo", "body"},
			{"POST /v1/delegations?wait=soon", asking("echo"), "wait"},
			{"POST /v1/delegations?dryrun=true", asking("echo"), "dryrun"},
			{"GET /v1/delegations?limit=0", nil, "limit"},
			{"GET /v1/delegations?cursor=x", nil, "cursor"},
			{"GET /v1/tasks?status=DONE", nil, "status"},
		} {
			answer := s.call(s.a.Client, c.route, c.body)
			assert.Equal(t, http.StatusBadRequest, answer.Status, "%s", answer)
			assert.Equal(t, "application/problem+json", answer.Header.Get("Content-Type"))
			assert.Contains(t, answer.JSON().Text("detail"), c.culprit)
		}
		assert.Empty(t, s.listed(s.a.Client, "delegations", ""))
	})

	s.run("answer 200 at the end and 202 before it", func(t *testing.T, s *stand) {
		for _, capabilityID := range []string{"echo", "absent"} {
			assert.Equal(
				t,
				http.StatusOK,
				s.call(s.a.Client, "POST /v1/delegations?wait=60", asking(capabilityID)).Status,
			)
		}
		open := s.call(s.a.Client, "POST /v1/delegations?wait=0.1", asking("work"))
		assert.Equal(t, http.StatusAccepted, open.Status)
		assert.Equal(t, open.JSON().ID(), s.ok(s.a.Client, "GET "+open.Header.Get("Location"), nil).ID())
		assert.Equal(t, http.StatusNotFound, s.call(s.a.Client, "GET /v1/delegations/"+testpeer.NewID(), nil).Status)
	})
}
