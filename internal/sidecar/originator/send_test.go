package originator

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/async"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/memnet"
)

func TestAnswersToTheFirstTry(t *testing.T) {
	const pending, rejected = protocol.StatusPending, protocol.StatusRejected
	tests := map[string]func(*fixture){}
	for name, c := range map[string]struct {
		governance, peer memnet.Reply
		status           protocol.Status
		code             protocol.Code
		waitingFor       agentapi.WaitingFor
		// mayHaveRun means that the peer must get a CANCEL, and that the tokens are unknown.
		mayHaveRun bool
	}{
		"accepted":           {governance: allow, peer: accepted, status: protocol.StatusRunning},
		"governance is down": {governance: down, status: pending, waitingFor: agentapi.WaitingForGovernance},
		"the peer is down":   {governance: allow, peer: down, status: pending, waitingFor: agentapi.WaitingForPeer},
		"the peer is slow": {
			governance: allow, peer: after(time.Second, accepted), status: pending, waitingFor: agentapi.WaitingForPeer,
		},
		"an unsigned refusal": {
			governance: allow, peer: unsigned(http.StatusForbidden),
			status: pending, waitingFor: agentapi.WaitingForPeer,
		},
		"denied": {governance: deny, status: rejected, code: protocol.CodeGovernanceDenied},
		"401 from governance": {
			governance: unsigned(http.StatusUnauthorized), status: rejected, code: protocol.CodeAuthenticationFailed,
		},
		"refused by the peer": {
			governance: allow, peer: problem(http.StatusNotFound, protocol.CodeCapabilityNotFound, ""),
			status: rejected, code: protocol.CodeCapabilityNotFound,
		},
		"401 from the peer": {
			governance: allow, peer: unsigned(http.StatusUnauthorized),
			status: rejected, code: protocol.CodeAuthenticationFailed, mayHaveRun: true,
		},
		"413 from the peer": {
			governance: allow, peer: unsigned(http.StatusRequestEntityTooLarge),
			status: rejected, code: protocol.CodeLimitExceeded, mayHaveRun: true,
		},
	} {
		tests[name] = func(f *fixture) {
			f.net.Always(governance, protocol.PathRequest, c.governance)
			f.net.Always("b", protocol.PathDelegate, c.peer)
			id := f.ask()
			sleep(stepDelay)
			assert.Equal(f, c.waitingFor, f.is(id, c.status, c.code).WaitingFor)
			assert.Equal(f, c.mayHaveRun, f.atB(protocol.PathCancel) == 1)
			if c.status.Ended() {
				require.Len(f, f.records(id), 1)
				assert.Equal(f, c.mayHaveRun, f.records(id)[0].Tokens == nil)
			}
		}
	}
	runAll(t, tests)
}

func TestRetries(t *testing.T) {
	runAll(t, map[string]func(*fixture){
		"each step is repeated until it is answered": func(f *fixture) {
			f.net.Always(governance, protocol.PathRequest, down)
			f.net.Always("b", protocol.PathDelegate, down)
			id := f.ask()
			assert.Contains(f, f.get(id).WaitingReason, "governance")
			f.net.Always(governance, protocol.PathRequest, allow)
			sleep(time.Second)
			f.net.Always("b", protocol.PathDelegate, accepted)
			sleep(5 * time.Second)
			assert.Empty(f, f.is(id, protocol.StatusRunning, "").WaitingReason)
			assert.Len(f, f.net.Received(governance, protocol.PathRequest), 1)
			assert.Equal(f, 1, f.atB(protocol.PathDelegate))
		},
		"a 401 to a later try is retried": func(f *fixture) {
			f.net.Always("b", protocol.PathDelegate, down)
			id := f.ask()
			f.net.Always("b", protocol.PathDelegate, unsigned(http.StatusUnauthorized))
			sleep(timeout)
			assert.Contains(f, f.is(id, protocol.StatusTimeout, protocol.CodeDeadlineExceeded).Error.Message, "401")
		},
		"a 413 to a later try does not claim that nothing ran": func(f *fixture) {
			f.net.Always("b", protocol.PathDelegate, unsigned(http.StatusBadGateway))
			id := f.ask()
			f.net.Always("b", protocol.PathDelegate, unsigned(http.StatusRequestEntityTooLarge))
			sleep(time.Second)
			d := f.is(id, protocol.StatusFailed, protocol.CodeLimitExceeded)
			assert.Regexp(f, `\bb\b`, d.Error.Message)
			assert.Regexp(f, `\d+ (B|bytes)`, d.Error.Message)
			assert.Nil(f, d.Tokens)
			assert.Equal(f, 1, f.atB(protocol.PathCancel))
		},
		"a new process sends what the last one left": func(f *fixture) {
			f.net.Always("b", protocol.PathDelegate, down)
			id := f.ask()
			f.Close()
			f.net.Always("b", protocol.PathDelegate, accepted)
			f.start(f.opts)
			sleep(time.Second)
			f.is(id, protocol.StatusRunning, "")
		},
		"a CANCEL is repeated until it is answered": func(f *fixture) {
			f.net.Always("b", protocol.PathCancel, down)
			f.cancel(f.ask())
			sleep(6 * time.Second)
			f.net.Always("b", protocol.PathCancel, ok)
			sleep(6 * time.Second)
			assert.Equal(f, 1, f.atB(protocol.PathCancel))
		},
		"a drain waits for the messages in flight": func(f *fixture) {
			f.net.Always("b", protocol.PathDelegate, after(time.Second, accepted))
			id := f.ask()
			f.StopIntake()
			_, err := f.Create(f.Context(), f.caller, request("b"))
			assert.Equal(f, protocol.CodeUnavailable, codeOf(err))
			go f.Drain(context.Background())
			sleep(2 * time.Second)
			d, err := f.Wait(f.Context(), f.caller, id, time.Hour)
			require.NoError(f, err)
			assert.Equal(f, protocol.StatusRunning, d.Status)
		},
	})
}

func TestNewDelegationsWaitForTheProbeOfATrippedLane(t *testing.T) {
	tests := map[string]func(*fixture){}
	for party, path := range map[string]string{"b": protocol.PathDelegate, governance: protocol.PathRequest} {
		tests[party] = func(f *fixture) {
			f.net.Always(party, path, down)
			for range 20 {
				f.ask()
			}
			sleep(5 * time.Second)
			before := f.net.Tries(party, path)
			var last protocol.ID
			for range 20 {
				last = f.ask()
			}
			sleep(time.Second)
			assert.LessOrEqual(f, f.net.Tries(party, path)-before, 2)

			f.net.Always(governance, protocol.PathRequest, allow)
			f.net.Always("b", protocol.PathDelegate, accepted)
			sleep(2 * time.Second)
			f.is(last, protocol.StatusRunning, "")
		}
	}
	runAll(t, tests)
}

func TestNothingIsSentAfterAnEnd(t *testing.T) {
	// Each obstacle keeps the DELEGATE from leaving for as long as it is in place, and for some seconds after.
	slowConnect := memnet.Reply{Status: http.StatusAccepted, Connect: 4 * time.Second}
	obstacles := map[string]func(*fixture){
		"during the REQUEST": func(f *fixture) {
			f.net.Always(governance, protocol.PathRequest, after(4*time.Second, allow))
		},
		"between REQUESTs":  func(f *fixture) { f.net.Always(governance, protocol.PathRequest, down) },
		"between DELEGATEs": func(f *fixture) { f.net.Always("b", protocol.PathDelegate, down) },
		"while connecting":  func(f *fixture) { f.net.Always("b", protocol.PathDelegate, slowConnect) },
		"while a retry connects": func(f *fixture) {
			f.net.On("b", protocol.PathDelegate, func([]byte) memnet.Reply {
				if f.net.Tries("b", protocol.PathDelegate) == 1 {
					return down
				}
				return slowConnect
			})
		},
	}
	ends := map[string]func(*fixture) protocol.ID{
		"a cancel": func(f *fixture) protocol.ID {
			id := f.ask()
			sleep(time.Second)
			f.cancel(id)
			return id
		},
		"an order to stop": func(f *fixture) protocol.ID {
			id := f.ask()
			sleep(time.Second)
			f.order("a", id)
			return id
		},
		"a timeout": func(f *fixture) protocol.ID {
			sub := request("b")
			sub.TimeoutSeconds = new(2)
			defer sleep(2 * time.Second)
			return f.submit(sub)
		},
		"the parent's end": func(f *fixture) protocol.ID {
			task := f.becomeAgent("c")
			id := f.ask()
			sleep(time.Second)
			f.endTask(task)
			return id
		},
		"a cancel at another replica": func(f *fixture) protocol.ID {
			id := f.ask()
			sleep(time.Second)
			other := New(f.opts)
			defer other.Close()
			_, err := other.Cancel(f.Context(), f.caller, id)
			require.NoError(f, err)
			f.heardFromReplica(withdrawnNotice + string(id))
			return id
		},
	}
	tests := map[string]func(*fixture){}
	for when, obstruct := range obstacles {
		for what, end := range ends {
			tests[what+" "+when] = func(f *fixture) {
				obstruct(f)
				id := end(f)
				require.True(f, f.get(id).Status.Ended())
				f.net.Always(governance, protocol.PathRequest, allow)
				f.net.Always("b", protocol.PathDelegate, accepted)
				sleep(10 * time.Second)
				assert.Zero(f, f.atB(protocol.PathDelegate))
				assert.Len(f, f.records(id), 1)
			}
		}
	}
	runAll(t, tests)
}

func TestTheCallerLearnsWhyADelegationWaits(t *testing.T) {
	const cause = "the true cause"
	check := func(f *fixture, id protocol.ID, status protocol.Status) {
		// A later call that succeeds must not hide the cause.
		f.cancel(f.ask())
		assert.Contains(f, f.is(id, status, "").WaitingReason, cause)
		sleep(timeout)
		d := f.is(id, protocol.StatusTimeout, protocol.CodeDeadlineExceeded)
		assert.Contains(f, d.Error.Message, cause)
		assert.Empty(f, d.WaitingReason)
	}
	runAll(t, map[string]func(*fixture){
		"the peer cannot verify": func(f *fixture) {
			unverified := problem(http.StatusServiceUnavailable, protocol.CodeGovernanceUnavailable, cause)
			f.net.Always("b", protocol.PathDelegate, unverified)
			check(f, f.ask(), protocol.StatusPending)
		},
		"the peer's agent is down": func(f *fixture) {
			id := f.ask()
			f.progress(id, protocol.Report{Sequence: 1, Waiting: cause})
			check(f, id, protocol.StatusRunning)
		},
		"the peer's agent has come up": func(f *fixture) {
			id := f.ask()
			f.progress(id, protocol.Report{Sequence: 1, Waiting: cause})
			f.progress(id, protocol.Report{Sequence: 2})
			assert.Empty(f, f.get(id).WaitingReason)
		},
	})
}

func TestAPanicInABatchGoesToTheLogAndNotToTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.net.Always("b", protocol.PathDelegate, down)
		d, err := f.store.DelegationBrief(f.Context(), f.ask())
		require.NoError(f, err)
		cause := &signedhttp.NoAnswer{Cause: async.Protect(func() error { panic("out of range") })}
		attempt := &try{Service: f.Service, d: d}
		require.Error(f, attempt.postpone(f.Context(), protocol.TypeDelegate, agentapi.WaitingForPeer, cause))
		assert.NotContains(f, f.get(d.ID).WaitingReason, "goroutine")
		assert.Regexp(f, `"level":"error".*out of range`, f.log.String())
	})
}
