package originator

import (
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
	"imdp/internal/test/kit/memnet"
)

func parse[T any](f *fixture, body []byte) (message T) {
	assert.Nil(f, protocol.Unmarshal(body, &message))
	return message
}

func provisional(decision protocol.Decision) memnet.Reply {
	decision.Provisional = true
	return memnet.Reply{Status: http.StatusOK, Body: decision}
}

func TestAnEarlyRequest(t *testing.T) {
	runAll(t, map[string]func(*fixture){
		"is repeated to open an approval": func(f *fixture) {
			f.net.On(governance, protocol.PathRequest, func(body []byte) memnet.Reply {
				wait := protocol.Decision{Decision: protocol.Wait, Approval: &protocol.Approval{ExpiresInSeconds: 9}}
				if parse[protocol.Request](f, body).Early {
					return provisional(wait)
				}
				wait.Approval.ID = "opened"
				return memnet.Reply{Status: http.StatusOK, Body: wait}
			})
			assert.Equal(f, "opened", f.get(f.ask()).Approval.ID)
		},
		"that finds the budget full is repeated after the RECORDs of finished work": func(f *fixture) {
			var recorded atomic.Bool
			taken := time.Now().Add(protocol.GrantLife)
			f.net.On(governance, protocol.PathRecord, func([]byte) memnet.Reply {
				if time.Now().Before(taken) {
					return memnet.Reply{Status: http.StatusOK, Body: protocol.Receipt{Later: []int{0}}}
				}
				recorded.Store(true)
				return ok
			})
			f.result("b", f.ask(), success(`"done"`))
			f.net.On(governance, protocol.PathRequest, func(body []byte) memnet.Reply {
				full := protocol.Decision{Decision: protocol.Deny, ReasonCode: protocol.ReasonBudget}
				switch {
				case recorded.Load():
					return allow
				case parse[protocol.Request](f, body).Early:
					return provisional(full)
				}
				return memnet.Reply{Status: http.StatusOK, Body: full}
			})
			id := f.ask()
			sleep(protocol.GrantLife + 2*stepDelay)
			f.is(id, protocol.StatusRunning, "")
		},
		"is sent once for simultaneous requests with one key": func(f *fixture) {
			var callers sync.WaitGroup
			for range 8 {
				callers.Go(func() {
					sub := request("b")
					sub.IdempotencyKey = "key"
					_, err := f.Create(f.Context(), Caller{}, sub)
					assert.NoError(f, err)
				})
			}
			callers.Wait()
			sleep(time.Second)
			assert.Equal(f, 1, f.net.Tries(governance, protocol.PathRequest))
		},
		"sends no DELEGATE and releases its ALLOW if the commit fails": func(f *fixture) {
			// The store refuses the second row that has this key.
			for _, refused := range []bool{false, true} {
				draft, _ := f.newDraft(Caller{}, request("b"))
				p, err := f.makePlan(f.Context(), draft)
				require.NoError(f, err)
				require.Equal(f, refused, f.admit(f.Context(), p, store.Admission{IdempotencyKey: "key"}) != nil)
				sleep(time.Millisecond)
			}
			sleep(time.Second)
			requests := f.net.Received(governance, protocol.PathRequest)
			require.Len(f, requests, 2)
			assert.Equal(f, 1, f.atB(protocol.PathDelegate))
			records := f.records(parse[protocol.Request](f, requests[1]).DelegationID)
			require.Len(f, records, 1)
			assert.Equal(f, protocol.StatusRejected, records[0].Status)
			assert.Equal(f, &protocol.Tokens{}, records[0].Tokens)
		},
	})
}

func TestAResultAsTheAnswerToItsDelegate(t *testing.T) {
	answerWith := func(f *fixture, change func(*protocol.DelegateResult)) {
		f.net.On("b", protocol.PathDelegate, func(body []byte) memnet.Reply {
			result := protocol.DelegateResult{
				Envelope:     protocol.NewEnvelope(protocol.TypeDelegateResult),
				DelegationID: parse[protocol.Delegate](f, body).DelegationID,
				Outcome:      success(`"done"`),
			}
			change(&result)
			return memnet.Reply{Status: http.StatusOK, Body: result}
		})
	}
	confirmedBy := func(f *fixture, n int) []protocol.ID {
		return parse[protocol.Delegate](f, f.net.Received("b", protocol.PathDelegate)[n]).StoredResults
	}
	runAll(t, map[string]func(*fixture){
		"is stored, and confirmed once by the next DELEGATE": func(f *fixture) {
			answerWith(f, func(*protocol.DelegateResult) {})
			first, second := f.ask(), f.ask()
			f.ask()
			f.is(first, protocol.StatusSuccess, "")
			assert.Equal(f, []protocol.ID{first}, confirmedBy(f, 1))
			assert.Equal(f, []protocol.ID{second}, confirmedBy(f, 2))
		},
		"delays a shutdown until the peer has posted it, but not for long": func(f *fixture) {
			waits := func() time.Duration {
				began := time.Now()
				f.AwaitUnconfirmed(f.Context())
				return time.Since(began)
			}
			answerWith(f, func(*protocol.DelegateResult) {})
			id := f.ask()
			time.AfterFunc(time.Second, func() { f.result("b", id, success(`"done"`)) })
			assert.InDelta(f, time.Second, waits(), float64(moment))
			f.ask()
			assert.Empty(f, confirmedBy(f, 1))
			assert.Equal(f, repostTime, waits())
		},
		"is checked against the schema": func(f *fixture) {
			answerWith(f, func(r *protocol.DelegateResult) { r.Outcome = success(`1`) })
			f.is(f.ask(), protocol.StatusFailed, protocol.CodeResultInvalid)
		},
		"counts only as an acceptance if it is for another delegation": func(f *fixture) {
			other := f.ask()
			answerWith(f, func(r *protocol.DelegateResult) { r.DelegationID = other })
			id := f.ask()
			sleep(stepDelay)
			f.is(id, protocol.StatusRunning, "")
			f.is(other, protocol.StatusRunning, "")
		},
	})
}
