package originator

import (
	"context"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// follow waits for a delegation in the background. The function that it returns gives the final state.
func (f *fixture) follow(id protocol.ID) func() *agentapi.Delegation {
	done := make(chan *agentapi.Delegation, 1)
	go func() {
		d, err := f.Wait(f.Context(), f.caller, id, time.Hour)
		assert.NoError(f, err)
		done <- d
	}()
	sleep(0)
	return func() *agentapi.Delegation { return <-done }
}

func TestResults(t *testing.T) {
	runAll(t, map[string]func(*fixture){
		"a waiter sees what is stored, however soon the result comes": func(f *fixture) {
			for _, delay := range []time.Duration{0, 2 * stepDelay} {
				id := f.ask()
				final := f.follow(id)
				sleep(delay)
				f.result("b", id, success(`"done"`))
				seen := final()
				assert.JSONEq(f, string(f.is(id, protocol.StatusSuccess, "").Encode()), string(seen.Encode()))
				assert.Equal(f, []string{"/extra"}, seen.Withheld)
				assert.Equal(f, tokens, f.records(id)[0].Tokens)
			}
		},
		"a result may overtake the acceptance": func(f *fixture) {
			f.net.Always("b", protocol.PathDelegate, after(time.Second, accepted))
			id := f.ask()
			f.result("b", id, success(`"done"`))
			sleep(2 * time.Second)
			f.is(id, protocol.StatusSuccess, "")
			assert.Zero(f, f.atB(protocol.PathCancel))
		},
		"a result that breaks the schema keeps its tokens": func(f *fixture) {
			id := f.ask()
			f.result("b", id, success(`1`))
			assert.Equal(f, tokens, f.is(id, protocol.StatusFailed, protocol.CodeResultInvalid).Tokens)
		},
		"only the delegate may report, under the names that it was sent": func(f *fixture) {
			m := &protocol.DelegateResult{DelegationID: f.ask(), Outcome: success(`"done"`)}
			assert.Equal(f, protocol.CodeNotFound, codeOf(f.Result(f.Context(), "c", m)))
			m.CapabilityID = "y"
			assert.Equal(f, protocol.CodeInvalidMessage, codeOf(f.Result(f.Context(), "b", m)))
			assert.False(f, f.get(m.DelegationID).Status.Ended())
		},
		"of racing ends one wins, and tokens are recorded once": func(f *fixture) {
			id := f.ask()
			var racers sync.WaitGroup
			for range 5 {
				racers.Go(func() { f.result("b", id, success(`"done"`)) })
				racers.Go(func() { f.cancel(id) })
			}
			racers.Wait()
			withTokens := 0
			for _, record := range f.records(id) {
				assert.Equal(f, f.get(id).Status, record.Status)
				if record.Tokens != nil {
					withTokens++
				}
			}
			assert.Equal(f, 1, withTokens)
		},
		"a late result settles the tokens and keeps the status": func(f *fixture) {
			id := f.ask()
			sleep(timeout + time.Second)
			f.result("b", id, success(`"late"`))
			d := f.is(id, protocol.StatusTimeout, protocol.CodeDeadlineExceeded)
			assert.Equal(f, `"late"`, string(d.LateResult.Result.Data))
			records := f.records(id)
			require.Len(f, records, 2)
			assert.Nil(f, records[0].Tokens)
			assert.Equal(f, tokens, records[1].Tokens)
		},
		"a restored peer that reports no work does not undo the charge for its result": func(f *fixture) {
			id := f.ask()
			done := success(`"done"`)
			done.Tokens = nil
			f.result("b", id, done)
			f.result("b", id, protocol.Outcome{Status: protocol.StatusTimeout, Tokens: &protocol.Tokens{}})
			assert.Nil(f, f.is(id, protocol.StatusSuccess, "").Tokens)
		},
		"a late result settles the tokens even if its contract has been deleted": func(f *fixture) {
			now := f.store.Now()
			d := &store.Delegation{
				ID: "old", Originator: "a", Delegate: "b", CreatedAt: now, Deadline: now,
				Terms: store.Terms{Contract: "deleted"}, Outcome: protocol.Outcome{Status: protocol.StatusRunning},
			}
			require.NoError(f, f.store.Create(d, store.Admission{}))
			sleep(expiryPoll)
			f.result("b", d.ID, success(`"unchecked"`))
			late := f.is(d.ID, protocol.StatusTimeout, protocol.CodeDeadlineExceeded)
			assert.Equal(f, tokens, late.Tokens)
			assert.Nil(f, late.LateResult.Result)
		},
		"a refusal that a cancel overtook still settles the tokens": func(f *fixture) {
			refused := problem(http.StatusUnprocessableEntity, protocol.CodeCancelled, "")
			f.net.Always("b", protocol.PathDelegate, after(time.Second, refused))
			id := f.ask()
			f.cancel(id)
			sleep(time.Second)
			assert.Equal(f, &protocol.Tokens{}, f.is(id, protocol.StatusFailed, protocol.CodeCancelled).Tokens)
		},
		"a repeated result is not validated again": func(f *fixture) {
			id := f.ask()
			f.result("b", id, success(`"done"`))
			// Finding a result invalid makes the next delegation fetch the manifest again.
			f.result("b", id, success(`1`))
			f.ask()
			assert.Equal(f, 1, f.atB(protocol.PathCapabilities))
		},
		"progress only moves forward, and stops at the end": func(f *fixture) {
			id := f.ask()
			f.progress(id, protocol.Report{Sequence: 2, Message: "newer"})
			f.progress(id, protocol.Report{Sequence: 1, Message: "older"})
			f.is(id, protocol.StatusRunning, "")
			f.cancel(id)
			f.progress(id, protocol.Report{Sequence: 3, Message: "too late"})
			assert.Equal(f, "newer", f.get(id).Progress.Message)
		},
		"the text of a grandchild's agent is dropped": func(f *fixture) {
			id := f.ask()
			denial := protocol.Errorf(protocol.CodeGovernanceDenied, "no rule")
			outcome := success(`"done"`)
			outcome.SubDelegations = []protocol.SubDelegation{
				{Error: protocol.Errorf("secret", "secret")},
				{Error: denial},
			}
			f.result("b", id, outcome)
			children := f.get(id).SubDelegations
			assert.Equal(f, &protocol.Error{Code: protocol.CodeAgentError}, children[0].Error)
			assert.Equal(f, denial, children[1].Error)
		},
		"an agent's text reaches its caller, and neither the log nor governance": func(f *fixture) {
			for _, code := range []protocol.Code{"KeyError: secret", "secret"} {
				id := f.ask()
				f.progress(id, protocol.Report{Sequence: 1, Message: "secret"})
				cause := &protocol.Error{Code: code, Message: "secret"}
				f.result("b", id, protocol.Outcome{Status: protocol.StatusFailed, Error: cause})
				assert.Contains(f, f.get(id).Error.Message, "secret")
				assert.Equal(f, protocol.CodeAgentError, f.records(id)[0].ErrorCode)
			}
			assert.Contains(f, f.log.String(), "delegation ended")
			assert.NotContains(f, f.log.String(), "secret")
		},
	})
}

func TestALargeResultIsLoadedOnlyWhenThereIsRoom(t *testing.T) {
	large := `"` + strings.Repeat("x", resultsRoom/4) + `"`
	keyed := request("b")
	keyed.IdempotencyKey = "key"
	type read func(context.Context, *fixture, protocol.ID) (*agentapi.Delegation, error)
	tests := map[string]func(*fixture){}
	for name, read := range map[string]read{
		"get": func(ctx context.Context, f *fixture, id protocol.ID) (*agentapi.Delegation, error) {
			return f.Wait(ctx, f.caller, id, 0)
		},
		"wait": func(ctx context.Context, f *fixture, id protocol.ID) (*agentapi.Delegation, error) {
			return f.Wait(ctx, f.caller, id, time.Hour)
		},
		"cancel": func(ctx context.Context, f *fixture, id protocol.ID) (*agentapi.Delegation, error) {
			return f.Cancel(ctx, f.caller, id)
		},
		"repeat": func(ctx context.Context, f *fixture, _ protocol.ID) (*agentapi.Delegation, error) {
			return f.Create(ctx, f.caller, keyed)
		},
	} {
		tests[name] = func(f *fixture) {
			id := f.submit(keyed)
			small := f.ask()
			f.result("b", id, success(large))
			f.result("b", small, success(`"small"`))
			other := f.NewHold()
			require.NoError(f, other.Take(f.Context(), resultsRoom))
			time.AfterFunc(time.Second, other.Release)

			f.caller.Hold = f.NewHold()
			defer f.caller.Hold.Release()
			began := time.Now()
			_, err := f.Wait(f.Context(), f.caller, small, 0)
			require.NoError(f, err)
			assert.Zero(f, time.Since(began), "a small result needs no room")
			d, err := read(f.Context(), f, id)
			require.NoError(f, err)
			assert.Equal(f, time.Second, time.Since(began))
			assert.Len(f, d.Result.Data, len(large))
		}
	}
	runAll(t, tests)
}
