package originator

import (
	"bytes"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
	"imdp/internal/test/kit/memnet"
)

func withContext(context string) *Submission {
	sub := request("b")
	sub.Context = protocol.Raw(context)
	return sub
}

func TestCreate(t *testing.T) {
	runAll(t, map[string]func(*fixture){
		"a bad request makes no delegation": func(f *fixture) {
			f.refusal(withContext(`[]`), protocol.CodeInvalidMessage)
			f.refusal(withContext(`{"input":[[[[[[[[[]]]]]]]]]}`), protocol.CodeLimitExceeded)
			f.refusal(withContext(`{"input":"`+strings.Repeat("x", 1<<20)+`"}`), protocol.CodeLimitExceeded)
			page, err := f.List(f.Context(), f.caller, store.Filter{Limit: 9})
			require.NoError(f, err)
			assert.Empty(f, page.Delegations)
		},
		"a refused request is a delegation that is never sent": func(f *fixture) {
			f.is(f.submit(withContext(`{}`)), protocol.StatusRejected, protocol.CodeContextInvalid)
			f.is(f.submit(request("stranger")), protocol.StatusRejected, protocol.CodeCapabilityNotFound)
			f.is(f.submit(request("a")), protocol.StatusRejected, protocol.CodeCircularDelegation)
			assert.Zero(f, f.net.Tries(governance, protocol.PathRequest))
		},
		"requests with one key make one delegation": func(f *fixture) {
			sub := request("b")
			sub.IdempotencyKey = "key"
			ids := make([]protocol.ID, 10)
			var racers sync.WaitGroup
			for i := range ids {
				racers.Go(func() {
					if d, err := f.Create(f.Context(), f.caller, sub); assert.NoError(f, err) {
						ids[i] = d.DelegationID
					}
				})
			}
			racers.Wait()
			for _, id := range ids {
				assert.Equal(f, ids[0], id)
			}
			assert.Equal(f, 1, f.atB(protocol.PathDelegate))
			sub.Delegate = "c"
			f.refusal(sub, protocol.CodeDelegationConflict)
		},
		"a peer's full queue refuses only that peer's work": func(f *fixture) {
			f.opts.Limits.MaxPending = 2
			f.net.Always("b", protocol.PathDelegate, down)
			f.ask()
			f.ask()
			f.refusal(request("b"), protocol.CodeOverloaded)
			f.submit(request("c"))
		},
		"a task's children are limited, and end no later than it does": func(f *fixture) {
			root := f.ask()
			task := f.becomeAgent("c")
			child := f.get(f.submit(request("")))
			assert.Equal(f, "b", child.Delegate, "c is in the chain")
			assert.Equal(f, "c", child.Originator)
			assert.Equal(f, task.Deadline, child.Deadline)
			_, err := f.Wait(f.Context(), f.caller, root, time.Second)
			assert.Equal(f, protocol.CodeNotFound, codeOf(err))
			f.ask()
			f.refusal(request("b"), protocol.CodeChildLimit)
			f.endTask(task)
			f.refusal(request("b"), protocol.CodeTaskEnded)
		},
		"a dry run sends no context": func(f *fixture) {
			answer, err := f.DryRun(f.Context(), f.caller, request("b"))
			require.NoError(f, err)
			assert.True(f, answer.Allowed)
			assert.Equal(f, []string{"/extra"}, answer.Withheld)
			f.net.Always(governance, protocol.PathRequest, down)
			answer, err = f.DryRun(f.Context(), f.caller, request("b"))
			require.NoError(f, err)
			assert.Equal(f, protocol.CodeGovernanceUnavailable, answer.Error.Code)
			assert.Zero(f, f.atB(protocol.PathDelegate))
		},
	})
}

// chosen makes a delegation that names no delegate, ends it with the outcome, and returns its delegate.
func (f *fixture) chosen(outcome protocol.Outcome) string {
	d := f.get(f.submit(request("")))
	f.result(d.Delegate, d.DelegationID, outcome)
	return d.Delegate
}

func failure(code protocol.Code, retryable bool) protocol.Outcome {
	return protocol.Outcome{Status: protocol.StatusFailed, Error: &protocol.Error{Code: code, Retryable: retryable}}
}

func TestTheChoiceOfDelegate(t *testing.T) {
	done := success(`"done"`)
	runAll(t, map[string]func(*fixture){
		"the least busy": func(f *fixture) {
			f.ask()
			assert.Equal(f, "c", f.chosen(done))
		},
		"the first that governance allows": func(f *fixture) {
			f.net.On(governance, protocol.PathRequest, func(body []byte) memnet.Reply {
				if bytes.Contains(body, []byte(`"delegate":"b"`)) {
					return deny
				}
				return allow
			})
			assert.Equal(f, "c", f.chosen(done))
		},
		"one that is up, however busy": func(f *fixture) {
			f.submit(request("c"))
			f.submit(request("c"))
			f.net.Always("b", protocol.PathDelegate, down)
			f.ask()
			assert.False(f, *f.Peers().Peers[0].Reachable)
			assert.Equal(f, "c", f.chosen(done))
		},
		"not one that has just failed with a retryable error": func(f *fixture) {
			assert.Equal(f, "b", f.chosen(failure("BUSY", true)))
			assert.Equal(f, "c", f.chosen(done))
			sleep(failurePenalty - time.Second)
			assert.Equal(f, "c", f.chosen(done))
			sleep(time.Second)
			assert.Equal(f, "b", f.chosen(done))
		},
		"not one that has just timed out, until it succeeds": func(f *fixture) {
			f.ask()
			sleep(timeout)
			assert.Equal(f, "c", f.chosen(done))
			f.succeed(1)
			assert.Equal(f, "b", f.chosen(done))
		},
		"a failure that the request caused does not count": func(f *fixture) {
			assert.Equal(f, "b", f.chosen(failure("BAD_INPUT", false)))
			assert.Equal(f, "b", f.chosen(done))
		},
	})
}
