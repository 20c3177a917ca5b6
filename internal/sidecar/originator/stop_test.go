package originator

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/memnet"
)

const stopReason = "governance stopped it"

func (f *fixture) order(originator string, id protocol.ID) {
	stop := protocol.Stop{Originator: originator, DelegationID: id, Reason: stopReason}
	require.NoError(f, f.ApplyStops(f.Context(), []protocol.Stop{stop, {Recheck: true}}))
}

func TestOrdersToStop(t *testing.T) {
	runAll(t, map[string]func(*fixture){
		"end a delegation once, and no other peer is tried": func(f *fixture) {
			id := f.submit(request(""))
			f.order("a", id)
			f.order("a", id)
			d := f.is(id, protocol.StatusFailed, protocol.CodeCancelled)
			assert.Equal(f, stopReason, d.Error.Message)
			assert.False(f, d.Error.Retryable)
			sleep(timeout)
			assert.Equal(f, 1, f.atB(protocol.PathCancel))
			assert.Empty(f, f.net.Received("c", protocol.PathDelegate))
			assert.Len(f, f.records(id), 1)
		},
		"reach a child": func(f *fixture) {
			f.becomeAgent("c")
			id := f.ask()
			f.order("c", id)
			f.is(id, protocol.StatusFailed, protocol.CodeCancelled)
		},
		"do not reach another originator's delegation with the same id": func(f *fixture) {
			id := f.ask()
			f.order("c", id)
			assert.False(f, f.get(id).Status.Ended())
		},
		"give the same end if the peer hears first": func(f *fixture) {
			refusal := protocol.DelegateResult{Outcome: protocol.Rejected(protocol.Stop{Reason: stopReason}.Cause())}
			f.net.Always("b", protocol.PathDelegate, memnet.Reply{Status: http.StatusConflict, Body: refusal})
			f.is(f.ask(), protocol.StatusFailed, protocol.CodeCancelled)
		},
		"give the same end, and no count of tokens, if a repeated REQUEST hears first": func(f *fixture) {
			stopped := protocol.Decision{Decision: protocol.Deny, ReasonCode: protocol.ReasonSuspended, Stopped: true}
			f.net.Always(governance, protocol.PathRequest, memnet.Reply{Status: http.StatusOK, Body: stopped})
			assert.Nil(f, f.is(f.ask(), protocol.StatusFailed, protocol.CodeCancelled).Tokens)
			assert.Equal(f, 1, f.atB(protocol.PathCancel))
		},
		"are not needed for a peer that has left the directory": func(f *fixture) {
			f.net.Always("b", protocol.PathCancel, after(time.Second, unsigned(http.StatusBadGateway)))
			toB, toC := f.ask(), f.submit(request("c"))
			require.NoError(f, f.DropApps(f.Context(), []string{"b"}))
			assert.Contains(f, f.is(toB, protocol.StatusFailed, protocol.CodeCancelled).Error.Message, "b was removed")
			assert.False(f, f.get(toC).Status.Ended())

			// The CANCEL is given up while a try is in flight.
			cancels, _, err := f.store.GiveUp("b")
			require.NoError(f, err)
			assert.Equal(f, 1, cancels)
			sleep(time.Minute)
			assert.Equal(f, 1, f.atB(protocol.PathCancel))
		},
	})
}
