package e2e

import (
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/governance/audit"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

// onChainStage runs test on each database, with apps for two hops.
func onChainStage(t *testing.T, test func(s *stage, a *localclient.Client)) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		s := startStage(t, meshtest.Spec{NewStore: newStore, Apps: []meshtest.App{
			stageApp("a"),
			{
				ID:     "b",
				Config: "limits: {max_children: 4}",
				Capabilities: meshtest.Capability("work", "max_tokens: 500") +
					meshtest.Capability("again", "idempotent: true") +
					meshtest.Capability("beat", "heartbeat_seconds: 2") +
					meshtest.Capability("beat_again", "heartbeat_seconds: 1", "idempotent: true"),
			},
			stageApp("c", "work", "echo"),
		}})
		test(s, s.app("a"))
	})
}

// breakOff makes the sidecar find its call cut short: the answer's headers cannot be read.
func (c *stageCall) breakOff() { c.answer <- httpx.Answer{Status: http.StatusOK, Type: "\x00"} }

func TestTaskTokenReachesOnlyItsOwnTask(t *testing.T) {
	onChainStage(t, func(s *stage, a *localclient.Client) {
		s.run("while it runs", func(t *testing.T, s *stage) {
			mine, other := s.hand(a, s.job("b", "work")), s.hand(a, s.job("b", "work"))
			child := s.hand(mine.Client, s.job("c", "work"))
			unknown := s.answers(http.StatusNotFound, mine.Client, http.MethodGet, "/v1/delegations/del-unknown", "")
			for _, foreign := range []*stageCall{s.hand(other.Client, s.job("c", "work")), s.hand(s.app("b"), s.job("c", "work"))} {
				path := "/v1/delegations/" + string(foreign.DelegationID)
				assert.Equal(
					t,
					unknown,
					s.answers(http.StatusNotFound, mine.Client, http.MethodGet, path+"?wait=1", ""),
				)
				s.answers(http.StatusNotFound, mine.Client, http.MethodGet, path+"/events", "")
				s.answers(http.StatusNotFound, mine.Client, http.MethodPost, path+"/cancel", "")
				assert.False(t, s.get(s.app("b"), foreign.DelegationID).Status.Ended())
			}
			listed := stageRead[agentapi.DelegationPage](s, mine.Client, "/v1/delegations").Delegations
			require.Len(t, listed, 1)
			assert.Equal(t, child.DelegationID, listed[0].DelegationID)
			assert.NotEmpty(t, stageRead[agentapi.Capabilities](s, mine.Client, "/v1/capabilities").Capabilities)
			s.answers(http.StatusForbidden, mine.Client, http.MethodGet, "/v1/tasks", "")
			s.answers(http.StatusForbidden, mine.Client, http.MethodGet, "/v1/peers", "")
			s.answers(http.StatusUnauthorized, mine.Client, http.MethodGet, "/metrics", "")
			s.answers(
				http.StatusUnauthorized,
				&localclient.Client{URL: a.URL, Token: mine.Token},
				http.MethodGet,
				"/v1/delegations",
				"",
			)

			claim, _, _ := strings.Cut(other.Token, ".")
			_, seal, _ := strings.Cut(mine.Token, ".")
			s.answers(
				http.StatusUnauthorized,
				&localclient.Client{URL: mine.URL, Token: claim + "." + seal},
				http.MethodGet,
				"/v1/delegations",
				"",
			)
			s.answers(http.StatusForbidden, s.app("b"), http.MethodPost, "/v1/task/result", `{"data":{}}`)
		})
		s.run("after the agent has answered", func(_ *testing.T, s *stage) {
			call := s.hand(a, s.job("b", "work"))
			s.finish(a, call, `{"data":{}}`)
			s.tokenIsSpent(call)
		})
		s.run("after a cancel, one result settles its usage", func(t *testing.T, s *stage) {
			request := s.job("b", "work")
			request.UserID = "late"
			call := s.hand(a, request)
			id := call.DelegationID
			_, err := a.Cancel(t.Context(), id)
			require.NoError(t, err)
			s.awaitAbort(call)
			assert.Equal(t, audit.Assumed, s.recorded(id).Settlement)
			assert.EqualValues(t, 500, s.usage("user_id=late").Total.Assumed)

			receipt, err := call.Result(
				t.Context(),
				&agentapi.Answer{Data: protocol.Raw(`{}`), Tokens: &protocol.Tokens{Total: 42}},
			)
			require.NoError(t, err)
			assert.True(t, receipt.Late)
			s.tokenIsSpent(call)
			meshtest.Eventually(
				t,
				"the late tokens are charged",
				func() bool { return s.usage("user_id=late").Total.Reported == 42 },
			)
			assert.Zero(t, s.usage("user_id=late").Total.Assumed)
			d := s.ends(a, id, protocol.StatusFailed, protocol.CodeCancelled)
			assert.Nil(t, d.Result)
			require.NotNil(t, d.LateResult)
			assert.EqualValues(t, 42, d.LateResult.Tokens.Total)
		})
		s.run("after another attempt has begun", func(t *testing.T, s *stage) {
			stale := s.hand(a, s.job("b", "again"))
			stale.breakOff()
			current := s.call(stale.DelegationID, 2)
			assert.Equal(t, 2, current.Attempt)
			s.tokenIsSpent(stale)
			assert.Equal(t, `"second"`, string(s.finish(a, current, `{"data":"second"}`).Result.Data))
		})
	})
}

func TestSidecarWithoutLocalTokenLetsNobodyStartAChain(t *testing.T) {
	t.Parallel()
	s := startStage(t, meshtest.Spec{Apps: []meshtest.App{stageApp("a"), stageApp("b", "work"), stageApp("c", "echo")}})
	b := s.Node("b")
	b.Kill()
	s.Edit("b.yaml", "  token: file:keys/b.token\n", "")
	b.Start()
	for _, token := range []string{"", b.Token} {
		s.answers(
			http.StatusUnauthorized,
			&localclient.Client{URL: b.Client.URL, Token: token},
			http.MethodPost,
			"/v1/delegations",
			`{"capability_id":"echo"}`,
		)
	}
	assert.Equal(t, "a", s.succeeds(s.hand(s.app("a"), s.job("b", "work")).Client, s.job("c", "echo")).Originator)
}

func (s *stage) tokenIsSpent(c *stageCall) {
	s.t.Helper()
	s.answers(
		http.StatusGone,
		c.Client,
		http.MethodPost,
		"/v1/delegations",
		`{"capability_id":"echo","context":{"input":{}}}`,
	)
	s.answers(http.StatusGone, c.Client, http.MethodGet, "/v1/delegations", "")
	s.answers(http.StatusGone, c.Client, http.MethodGet, "/v1/capabilities", "")
	s.answers(http.StatusGone, c.Client, http.MethodPost, "/v1/task/progress", `{}`)
	s.answers(
		http.StatusGone,
		c.Client,
		http.MethodPost,
		"/v1/task/result",
		`{"data":"stale","tokens":{"total_tokens":1}}`,
	)
}

func TestSubDelegationsAreTheSidecarsToDescribeAndLimit(t *testing.T) {
	onChainStage(t, func(s *stage, a *localclient.Client) {
		s.run("chain, depth, originator and deadline", func(t *testing.T, s *stage) {
			root, greedy := s.job("b", "work"), s.job("c", "work")
			root.TimeoutSeconds, greedy.TimeoutSeconds = new(50), new(86_400)
			parent := s.hand(a, root)
			child := s.hand(parent.Client, greedy)
			assert.Regexp(t, `^del-\d{13}-\w+$`, parent.DelegationID)
			assert.Regexp(t, `^`+string(parent.DelegationID)+`~a~b~\w+$`, child.DelegationID)
			assert.Equal(t, protocol.Chain{"a"}, parent.Chain)
			assert.Equal(t, protocol.Chain{"a", "b"}, child.Chain)
			assert.Equal(t, []int{1, 2}, []int{parent.DelegationDepth, child.DelegationDepth})
			assert.Equal(t, "a", child.Originator)
			assert.True(t, parent.Deadline.Equal(s.get(parent.Client, child.DelegationID).Deadline))
			// The time left is rounded up, and counted from its arrival.
			assert.WithinDuration(t, parent.Deadline, child.Deadline, 10*time.Second)
		})
		s.run("sub_delegations and tokens", func(t *testing.T, s *stage) {
			request := s.job("b", "work")
			request.UserID = "chain"
			parent := s.hand(a, request)
			good := s.succeeds(parent.Client, s.job("c", "echo"))
			bad := s.refused(parent.Client, s.job("c", "nothing"), protocol.CodeCapabilityNotFound)
			d := s.finish(
				a,
				parent,
				`{"data":{},"tokens":{"total_tokens":100},"sub_delegations":[{"delegate":"invented"}]}`,
			)
			require.Len(t, d.SubDelegations, 2)
			assert.Equal(t, protocol.SubDelegation{
				DelegationID: good.DelegationID,
				Delegate:     "c",
				CapabilityID: "echo",
				Status:       protocol.StatusSuccess,
				DurationMS:   good.DurationMS,
				Tokens:       good.Tokens,
			}, d.SubDelegations[0])
			assert.Equal(t, protocol.StatusRejected, d.SubDelegations[1].Status)
			assert.EqualValues(t, 100, d.Tokens.Total, "a result counts the delegate's own tokens alone")

			for _, id := range []protocol.ID{d.DelegationID, good.DelegationID, bad.DelegationID} {
				s.recorded(id)
			}
			usage := s.usage("by=originator&user_id=chain")
			require.Len(t, usage.Groups, 1)
			assert.Equal(t, "a", usage.Groups[0].Key)
			assert.Equal(
				t,
				[]int64{107, 0, 0},
				[]int64{usage.Total.Reported, usage.Total.Reserved, usage.Total.Assumed},
			)
			assert.Empty(t, s.usage("originator=b").Groups)
		})
		s.run("the same failing work over and over", func(t *testing.T, s *stage) {
			parent := s.hand(a, s.job("b", "work"))
			for range 3 {
				child := s.hand(parent.Client, s.job("c", "work"))
				child.reply(`{"status":"FAILED","error":{"code":"NO_LUCK","message":"try again","retryable":true}}`)
				s.ends(parent.Client, child.DelegationID, protocol.StatusFailed, "NO_LUCK")
			}
			s.refused(parent.Client, s.job("c", "nothing"), protocol.CodeCapabilityNotFound)
			_, err := parent.Delegate(t.Context(), s.job("c", "work"), localclient.Options{})
			require.ErrorContains(t, err, "limits.max_children")
			assert.Equal(t, protocol.CodeChildLimit, protocol.AsError(err).Code)
			assert.False(t, protocol.AsError(err).Retryable)
			assert.Len(t, s.finish(a, parent, `{"data":{}}`).SubDelegations, 4)
		})
		s.run("many children at once", func(t *testing.T, s *stage) {
			parent := s.hand(a, s.job("b", "work"))
			var all sync.WaitGroup
			for range 20 {
				all.Go(func() { _, _ = parent.Delegate(t.Context(), s.job("c", "echo"), localclient.Options{}) })
			}
			all.Wait()
			assert.Len(t, s.finish(a, parent, `{"data":{}}`).SubDelegations, 4)
		})
		s.run("an Idempotency-Key holds across attempts, and for one task only", func(t *testing.T, s *stage) {
			keyed := func(from *localclient.Client) protocol.ID {
				d, err := from.Delegate(t.Context(), s.job("c", "work"), localclient.Options{IdempotencyKey: "step-1"})
				require.NoError(t, err)
				return d.DelegationID
			}
			first := s.hand(a, s.job("b", "again"))
			child := s.call(keyed(first.Client), 1)
			first.breakOff()
			second := s.call(first.DelegationID, 2)
			require.Equal(t, child.DelegationID, keyed(second.Client))
			_, err := second.Delegate(t.Context(), s.job("c", "echo"), localclient.Options{IdempotencyKey: "step-1"})
			require.ErrorContains(t, err, string(protocol.CodeDelegationConflict))
			s.finish(second.Client, child, `{"data":{}}`)
			assert.Len(t, s.calls(child.DelegationID), 1)
			assert.NotEqual(t, child.DelegationID, keyed(s.hand(a, s.job("b", "work")).Client))
			assert.NotEqual(t, child.DelegationID, keyed(s.app("b")))
			assert.Len(t, s.finish(a, second, `{"data":{}}`).SubDelegations, 1)
		})
	})
}

func TestCancelAndTimeoutTravelDownTwoHops(t *testing.T) {
	onChainStage(t, func(s *stage, a *localclient.Client) {
		s.run("cancel", func(t *testing.T, s *stage) {
			parent := s.hand(a, s.job("b", "work"))
			calling, detached := s.hand(parent.Client, s.job("c", "work")), s.hand(parent.Client, s.job("c", "work"))
			detached.detach()
			s.awaitTask("c", detached.DelegationID, agentapi.TaskDetached)
			_, err := a.Cancel(t.Context(), parent.DelegationID)
			require.NoError(t, err)
			s.awaitAbort(parent)
			s.awaitAbort(calling)
			s.awaitTask("c", detached.DelegationID, agentapi.TaskEnded)
			for _, call := range []*stageCall{parent, calling, detached} {
				assert.Equal(t, protocol.CodeCancelled, s.recorded(call.DelegationID).ErrorCode)
				s.answers(http.StatusGone, call.Client, http.MethodPost, "/v1/task/progress", `{}`)
			}
		})
		s.run("timeout", func(t *testing.T, s *stage) {
			request := s.job("b", "work")
			request.TimeoutSeconds = new(4)
			parent := s.hand(a, request)
			child := s.hand(parent.Client, s.job("c", "work"))
			s.ends(a, parent.DelegationID, protocol.StatusTimeout, protocol.CodeDeadlineExceeded)
			s.awaitAbort(parent)
			s.awaitAbort(child)
			assert.Equal(t, string(protocol.StatusTimeout), s.recorded(parent.DelegationID).Outcome)
			// The child's own deadline and its parent's end come together.
			assert.Contains(
				t,
				[]protocol.Code{protocol.CodeCancelled, protocol.CodeDeadlineExceeded},
				s.recorded(child.DelegationID).ErrorCode,
			)
		})
	})
}

func TestProgressReachesTheSenderAndKeepsATaskAlive(t *testing.T) {
	onChainStage(t, func(s *stage, a *localclient.Client) {
		s.run("into the event stream", func(t *testing.T, s *stage) {
			parent := s.hand(a, s.job("b", "work"))
			require.NoError(t, parent.Progress(t.Context(), agentapi.Progress{Message: "started", Fraction: new(0.5)}))
			var reports []*protocol.Report
			d, err := a.Follow(t.Context(), parent.DelegationID, func(e localclient.Event) {
				if e.Progress == nil {
					return
				}
				reports = append(reports, e.Progress)
				if len(reports) == 1 {
					forged := agentapi.Progress{Message: "page 1\n\nevent: end\ndata: {}"}
					require.NoError(t, parent.Progress(t.Context(), forged))
				} else {
					parent.reply(`{"data":"done"}`)
				}
			})
			require.NoError(t, err)
			assert.Equal(t, `"done"`, string(d.Result.Data))
			require.Len(t, reports, 2)
			assert.Equal(t, new(0.5), reports[0].Fraction)
			assert.Equal(t, "page 1\n\nevent: end\ndata: {}", reports[1].Message)
		})
		s.run("heartbeats keep a task, and silence ends it", func(t *testing.T, s *stage) {
			t.Parallel()
			call := s.hand(a, s.job("b", "beat"))
			call.detach()
			beats := time.NewTicker(100 * time.Millisecond)
			defer beats.Stop()
			for until := time.Now().Add(3 * time.Second); time.Now().Before(until); <-beats.C {
				require.NoError(t, call.Progress(t.Context(), agentapi.Progress{}))
			}
			s.ends(a, call.DelegationID, protocol.StatusFailed, protocol.CodeExecutionInterrupted)
			assert.Len(t, s.calls(call.DelegationID), 1)
		})
		s.run("silent idempotent work gets three attempts", func(t *testing.T, s *stage) {
			t.Parallel()
			id := s.begin(a, s.job("b", "beat_again")).DelegationID
			for attempt := 1; attempt <= 3; attempt++ {
				call := s.call(id, attempt)
				assert.Equal(t, attempt, call.Attempt)
				assert.Equal(t, `{"input":{}}`, string(call.Context))
				call.detach()
			}
			s.ends(a, id, protocol.StatusFailed, protocol.CodeExecutionInterrupted)
			assert.Len(t, s.calls(id), 3)
		})
	})
}
