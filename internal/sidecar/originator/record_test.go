package originator

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
	"imdp/internal/test/kit/memnet"
)

const givenUp = "governance refused a RECORD"

var refusal = problem(http.StatusBadRequest, protocol.CodeInvalidMessage, "refused")

// succeed ends n delegations, and returns their ids.
func (f *fixture) succeed(n int) (ids []protocol.ID) {
	for range n {
		id := f.ask()
		f.result("b", id, success(`"done"`))
		ids = append(ids, id)
	}
	return ids
}

// unrecorded returns the allowed delegations whose RECORD is still to be sent.
func (f *fixture) unrecorded() (ids []protocol.ID) {
	owed, err := f.store.Unrecorded(f.Context(), store.RecordEnd, 100)
	require.NoError(f, err)
	for _, d := range owed {
		ids = append(ids, d.ID)
	}
	return ids
}

// answerRecordsOf gives the reply to every message that holds a record of the delegation, and accepts the others.
func (f *fixture) answerRecordsOf(id protocol.ID, reply memnet.Reply) {
	f.net.On(governance, protocol.PathRecord, func(body []byte) memnet.Reply {
		if slices.ContainsFunc(f.parseRecords(body), func(r protocol.Record) bool { return r.DelegationID == id }) {
			return reply
		}
		return ok
	})
}

func TestNoRecordIsLostWhileAllAreRefused(t *testing.T) {
	tests := map[string]func(*fixture){}
	for name, reply := range map[string]memnet.Reply{
		"no answer":    down,
		"a signed 400": refusal,
		"413":          unsigned(http.StatusRequestEntityTooLarge),
		"429":          problem(http.StatusTooManyRequests, protocol.CodeOverloaded, ""),
	} {
		tests[name] = func(f *fixture) {
			f.net.Always(governance, protocol.PathRecord, reply)
			ids := f.succeed(5)
			sleep(30 * time.Second)
			assert.Equal(f, ids, f.unrecorded())
			f.net.Always(governance, protocol.PathRecord, ok)
			sleep(10 * time.Second)
			assert.Empty(f, f.unrecorded())
			assert.NotContains(f, f.log.String(), givenUp)
		}
	}
	runAll(t, tests)
}

func TestOneBadRecordDoesNotBlockTheOthers(t *testing.T) {
	tests := map[string]func(*fixture){}
	for name, c := range map[string]struct {
		reply   memnet.Reply
		givenUp bool
	}{
		"a signed 400": {reply: refusal, givenUp: true},
		"413":          {reply: unsigned(http.StatusRequestEntityTooLarge)},
		"500":          {reply: unsigned(http.StatusInternalServerError)},
	} {
		tests[name] = func(f *fixture) {
			f.net.Always(governance, protocol.PathRecord, down)
			bad := f.succeed(9)[3]
			f.answerRecordsOf(bad, c.reply)
			sleep(10 * time.Second)
			f.succeed(1)
			sleep(recordPause)
			if c.givenUp {
				assert.Empty(f, f.unrecorded())
				assert.Regexp(f, string(bad)+".*"+givenUp, f.log.String())
			} else {
				assert.Equal(f, []protocol.ID{bad}, f.unrecorded())
			}
		}
	}
	runAll(t, tests)
}

func TestRecords(t *testing.T) {
	runAll(t, map[string]func(*fixture){
		"one that the receipt lists is given up": func(f *fixture) {
			cause := protocol.Errorf(protocol.CodeForbidden, "not yours")
			receipt := protocol.Receipt{Refused: []protocol.RefusedRecord{{Index: 0, Error: cause}, {Index: 9}}}
			f.net.Always(governance, protocol.PathRecord, memnet.Reply{Status: http.StatusOK, Body: receipt})
			id := f.succeed(1)[0]
			sleep(10 * time.Second)
			assert.Len(f, f.records(id), 1)
			assert.Contains(f, f.log.String(), givenUp)
		},
		"a refusal by this sidecar names its user": func(f *fixture) {
			sub := request("stranger")
			sub.UserID = "u-1"
			assert.Equal(f, "u-1", f.records(f.submit(sub))[0].UserID)
		},
		"allowed work does not wait behind throttled refusals": func(f *fixture) {
			f.net.Always(governance, protocol.PathRecord, down)
			throttled := problem(http.StatusTooManyRequests, protocol.CodeOverloaded, "")
			f.answerRecordsOf(f.submit(request("stranger")), throttled)
			sleep(time.Second)
			f.succeed(1)
			sleep(recordPause)
			assert.Empty(f, f.unrecorded())
		},
	})
}
