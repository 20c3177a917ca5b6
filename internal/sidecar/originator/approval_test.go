package originator

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/memnet"
)

const (
	approvalLife = 4 * time.Hour
	// moment is enough for both pumps to claim a message.
	moment = 50 * time.Millisecond
)

var (
	finance = &protocol.Approval{
		ID:               "apr-1",
		Groups:           []string{"finance"},
		ExpiresInSeconds: int(approvalLife.Seconds()),
	}
	wait     = decided(protocol.Decision{Decision: protocol.Wait, Approval: finance})
	approved = decided(protocol.Decision{Decision: protocol.Allow, Approval: finance})
)

func decided(decision protocol.Decision) memnet.Reply {
	return memnet.Reply{Status: http.StatusOK, Body: decision}
}

// restartWithWatch replaces the service with one whose watch works.
func (f *fixture) restartWithWatch() {
	f.Close()
	opts := f.opts
	opts.Watch = fakeWatch{State: agentapi.WatchUp}
	f.start(opts)
}

func (f *fixture) answer(reply memnet.Reply) { f.net.Always(governance, protocol.PathRequest, reply) }

func (f *fixture) requests() int { return f.net.Tries(governance, protocol.PathRequest) }

func untimed(delegate string) *Submission {
	sub := request(delegate)
	sub.TimeoutSeconds = nil
	return sub
}

// park makes a delegation that waits for approval.
func (f *fixture) park(sub *Submission) protocol.ID {
	f.Helper()
	f.answer(wait)
	id := f.submit(sub)
	require.Equal(f, agentapi.WaitingForApproval, f.get(id).WaitingFor)
	return id
}

func (f *fixture) notice(id protocol.ID) {
	order := protocol.Stop{Originator: f.get(id).Originator, DelegationID: id, AskAgain: true}
	require.NoError(f, f.AskAgain([]protocol.Stop{order}))
	sleep(moment)
}

func (f *fixture) approve(id protocol.ID) {
	f.answer(approved)
	f.notice(id)
}

func (f *fixture) firstRequest() (sent protocol.Request) {
	assert.Nil(f, protocol.Unmarshal(f.net.Received(governance, protocol.PathRequest)[0], &sent))
	return sent
}

func TestAWaitForApproval(t *testing.T) {
	runAll(t, map[string]func(*fixture){
		"shows the approval, and takes nothing from other work": func(f *fixture) {
			f.opts.Limits.MaxPending = 1
			f.restartWithWatch()
			id := f.park(untimed("b"))
			f.park(untimed("b"))
			expected := &agentapi.Approval{
				ID:        "apr-1",
				Groups:    finance.Groups,
				ExpiresAt: f.store.Now().Add(approvalLife),
			}
			assert.Equal(f, expected, f.is(id, protocol.StatusPending, "").Approval)
			assert.Empty(f, f.watchers.byID)
			assert.True(f, f.idle())
			open, err := f.store.OpenByDelegate(f.Context())
			require.NoError(f, err)
			assert.Empty(f, open)
			backlog, err := f.store.Backlog(f.Context())
			require.NoError(f, err)
			assert.Equal(f, 2, backlog.AwaitingApproval)
			assert.Zero(f, backlog.Owed[protocol.TypeRequest].Count)

			sleep(routineRepeat)
			assert.Equal(f, 2, f.requests())
			sleep(time.Minute)
			assert.Equal(f, 4, f.requests())
			assert.Equal(f, expected, f.get(id).Approval)
			assert.Zero(f, f.atB(protocol.PathDelegate))
		},
		"outlasts a restart and retention, and the time starts at the ALLOW": func(f *fixture) {
			id := f.park(untimed("b"))
			f.restartWithWatch()
			first := f.firstRequest()
			assert.Zero(f, first.MaxWaitSeconds)
			allowance := time.Duration(first.TimeoutSeconds) * time.Second
			sleep(allowance + time.Second)
			require.NoError(f, f.store.Purge(f.Context(), f.store.Now(), nil))

			f.net.Always("b", protocol.PathDelegate, down)
			f.approve(id)
			d := f.get(id)
			assert.Equal(f, agentapi.WaitingForPeer, d.WaitingFor)
			assert.WithinDuration(f, time.Now().Add(allowance), d.Deadline, moment)
			backlog, err := f.store.Backlog(f.Context())
			require.NoError(f, err)
			assert.LessOrEqual(f, backlog.Owed[protocol.TypeDelegate].Oldest, moment)

			f.net.Always("b", protocol.PathDelegate, accepted)
			sleep(time.Second)
			assert.Contains(f, string(f.net.Received("b", protocol.PathDelegate)[0]), `"payload":{"input":1}`)
			f.result("b", id, success(`"done"`))
			assert.Equal(f, "apr-1", f.is(id, protocol.StatusSuccess, "").Approval.ID)
		},
		"is returned to a repeat of its idempotency key": func(f *fixture) {
			f.restartWithWatch()
			sub := untimed("b")
			sub.IdempotencyKey = "key"
			id := f.park(sub)
			assert.Equal(f, id, f.park(sub))
			assert.Equal(f, 1, f.requests())
		},
		"ends at once if the notice comes before the wait is stored": func(f *fixture) {
			f.restartWithWatch()
			f.answer(after(time.Second, wait))
			id := f.submit(untimed("b"))
			f.approve(id)
			sleep(time.Second)
			assert.Equal(f, 1, f.atB(protocol.PathDelegate))
		},
		"ends at once if the answer to an earlier repeat comes after the notice": func(f *fixture) {
			f.restartWithWatch()
			id := f.park(untimed("b"))
			f.answer(after(time.Second, wait))
			f.notice(id)
			f.answer(down)
			f.notice(id)
			assert.NotEmpty(f, f.get(id).WaitingReason)
			sleep(time.Second)
			f.answer(approved)
			sleep(5 * time.Second)
			assert.Equal(f, 1, f.atB(protocol.PathDelegate))
		},
		"starts its time at the ALLOW even if no WAIT arrived": func(f *fixture) {
			f.answer(after(3*time.Second, approved))
			id := f.submit(untimed("b"))
			before := f.get(id).Deadline
			sleep(4 * time.Second)
			assert.Equal(f, before.Add(3*time.Second), f.is(id, protocol.StatusRunning, "").Deadline)
		},
		"ends without a notice while the watch is down": func(f *fixture) {
			f.park(untimed("b"))
			sleep(time.Minute)
			assert.InDelta(f, 16, f.requests(), 6)
			f.answer(approved)
			sleep(2*earlyPause + moment)
			assert.Equal(f, 1, f.atB(protocol.PathDelegate))
		},
		"asks again at the expiry, and ends as governance says": func(f *fixture) {
			f.restartWithWatch()
			brief := &protocol.Approval{ID: "apr-2", ExpiresInSeconds: 60}
			f.answer(decided(protocol.Decision{Decision: protocol.Wait, Approval: brief}))
			id := f.submit(untimed("b"))
			f.answer(decided(protocol.Decision{Decision: protocol.Deny, ReasonCode: protocol.ReasonApprovalExpired}))
			sleep(time.Minute + 2*earlyPause)
			d := f.is(id, protocol.StatusRejected, protocol.CodeGovernanceDenied)
			assert.Equal(f, protocol.ReasonApprovalExpired, d.Error.ReasonCode)
		},
		"keeps the caller's deadline": func(f *fixture) {
			id := f.park(request("b"))
			assert.Equal(f, int(timeout.Seconds()), f.firstRequest().MaxWaitSeconds)
			sleep(time.Second)
			f.approve(id)
			d := f.get(id)
			assert.Equal(f, d.CreatedAt.Add(timeout), d.Deadline)
		},
		"keeps the parent's deadline": func(f *fixture) {
			parent := f.becomeAgent("c")
			id := f.park(untimed("b"))
			assert.Equal(f, parent.Deadline, f.get(id).Deadline)
			sleep(time.Second)
			f.approve(id)
			assert.Equal(f, parent.Deadline, f.get(id).Deadline)
		},
		"is not avoided by choosing another peer": func(f *fixture) {
			f.net.On(governance, protocol.PathRequest, func(body []byte) memnet.Reply {
				var sent protocol.Request
				assert.Nil(f, protocol.Unmarshal(body, &sent))
				return map[string]memnet.Reply{"b": wait, "c": allow}[sent.Delegate]
			})
			dry, err := f.DryRun(f.Context(), f.caller, untimed("b"))
			require.NoError(f, err)
			assert.False(f, dry.Allowed)
			assert.Nil(f, dry.Error)
			assert.Equal(f, finance.Groups, dry.Approval.Groups)
			// This makes c the busier peer.
			f.submit(request("c"))
			d := f.get(f.submit(untimed("")))
			assert.Equal(f, "b", d.Delegate)
			assert.Equal(f, agentapi.WaitingForApproval, d.WaitingFor)
		},
		"takes no result and no progress from the peer": func(f *fixture) {
			id := f.park(untimed("b"))
			err := f.Result(f.Context(), "b", &protocol.DelegateResult{DelegationID: id, Outcome: success(`"forged"`)})
			assert.Equal(f, protocol.CodeNotFound, codeOf(err))
			assert.Equal(
				f,
				protocol.CodeNotFound,
				codeOf(f.Progress(f.Context(), "b", &protocol.Progress{DelegationID: id})),
			)
		},
		"is named when the peer then refuses the terms": func(f *fixture) {
			id := f.park(untimed("b"))
			f.net.Always(
				"b",
				protocol.PathDelegate,
				problem(http.StatusNotFound, protocol.CodeCapabilityNotFound, "no x"),
			)
			f.approve(id)
			d := f.is(id, protocol.StatusRejected, protocol.CodeCapabilityNotFound)
			assert.Contains(f, d.Error.Message, "ask for a new approval")
		},
		"owes a CANCEL once it is allowed, even to a canceller that read it earlier": func(f *fixture) {
			id := f.park(untimed("b"))
			stale, err := f.store.DelegationBrief(f.Context(), id)
			require.NoError(f, err)
			f.approve(id)
			require.NoError(f, f.Service.cancel(stale, protocol.Errorf(protocol.CodeCancelled, "no longer needed")))
			assert.Equal(f, 1, f.atB(protocol.PathCancel))
		},
	})
}

func TestAWaitThatEndsIsRecordedAndThePeerHearsNothing(t *testing.T) {
	tests := map[string]func(*fixture){}
	for name, end := range map[string]func(*fixture, protocol.ID){
		"a cancel":           (*fixture).cancel,
		"an order to stop":   func(f *fixture, id protocol.ID) { f.order("c", id) },
		"the parent's end":   func(f *fixture, _ protocol.ID) { f.endTask(f.caller.Task) },
		"a peer that leaves": func(f *fixture, _ protocol.ID) { require.NoError(f, f.DropApps(f.Context(), []string{"b"})) },
		"the deadline": func(f *fixture, id protocol.ID) {
			sleep(timeout)
			d := f.is(id, protocol.StatusTimeout, protocol.CodeDeadlineExceeded)
			assert.Equal(f, "no approval by finance arrived within 10 s", d.Error.Message)
			assert.Zero(f, f.ranking.failedAt.Len(), "the peer is not to blame")
		},
	} {
		tests[name] = func(f *fixture) {
			f.becomeAgent("c")
			id := f.park(request("b"))
			end(f, id)
			f.approve(id)
			sleep(time.Minute)
			assert.True(f, f.get(id).Status.Ended())
			assert.Len(f, f.records(id), 1)
			assert.Zero(f, f.atB(protocol.PathDelegate)+f.atB(protocol.PathCancel))
		}
	}
	runAll(t, tests)
}
