package decision_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

// refusalBurst is how many refusals of one kind a signer may have at once.
const refusalBurst = 512

// startWithoutRefill starts a server on which a signer's allowance of refusals is never refilled.
func startWithoutRefill(t *testing.T) *server {
	w := newWorld(t, filepath.Join(t.TempDir(), "store.db"), testPolicy)
	w.refusalRate = 1e-6
	return w.start()
}

func (s *server) batch(signer string, requests ...*protocol.Request) []protocol.Ruling {
	s.t.Helper()
	message := protocol.Batch{Envelope: protocol.NewEnvelope(protocol.TypeBatch)}
	for _, r := range requests {
		message.Requests = append(message.Requests, protocol.Marshal(r))
	}
	answer := s.post(signer, protocol.TypeBatch, protocol.Marshal(message))
	return decode[protocol.BatchAnswer](s.t, answer.Status, answer.Body).Answers
}

// deniable returns n requests by a that the policy denies.
func deniable(first, n int) (requests []*protocol.Request) {
	for i := range n {
		requests = append(requests, hop("a", numbered(first+i), "d"))
	}
	return requests
}

func TestDenialsBeyondTheRateGet429AndOneCountedEntry(t *testing.T) {
	s := startWithoutRefill(t)
	s.batch("a", deniable(0, refusalBurst)...)
	logged := strings.Count(s.log.text(), "\n")

	over := []*protocol.Request{
		hop("a", "over", "d", forUser("u-1")),
		hop("b", "outsider", "c"),
		asVerify(hop("b", "unknown", "a")),
	}
	for _, r := range over {
		answer := s.post("a", r.MessageType, protocol.Marshal(r))
		assert.Equal(t, http.StatusTooManyRequests, answer.Status)
		assert.Equal(t, time.Second, answer.RetryAfter)
	}
	conflict := hop("a", numbered(0), "b")
	assert.Equal(t, http.StatusConflict, s.post("a", protocol.TypeRequest, protocol.Marshal(conflict)).Status)
	assert.Equal(t, logged, strings.Count(s.log.text(), "\n"), "none of them is logged")

	rulings := s.batch("a", over[0], hop("a", "good", "b"), hop("a", numbered(0), "d"), hop("a", "dry", "d", dryRun))
	require.NotNil(t, rulings[0].Error)
	assert.Equal(t, protocol.CodeOverloaded, rulings[0].Error.Code)
	assert.True(t, rulings[0].Error.Retryable)
	assert.Equal(t, protocol.Allow, rulings[1].Decision.Decision)
	assert.Equal(t, protocol.Deny, rulings[2].Decision.Decision, "a repeat stores nothing, so it is answered")
	assert.Equal(t, protocol.Deny, rulings[3].Decision.Decision, "so is a dry run")
	assert.Equal(t, protocol.Deny, s.ask("d", hop("d", "1", "b")).Decision, "each signer has its own rate")
	s.end(s.run(hop("b", "inbound", "a")), 1)
	s.end(hop("a", "good", "b"), 1)
	s.end(hop("a", "refused-by-its-sidecar", "b"), 0)

	erased, err := s.service.EraseUser(t.Context(), "local", "u-1", "")
	require.NoError(t, err)
	assert.False(t, erased, "a throttled request does not store its user")

	s.stop()
	assert.Equal(t, 1, strings.Count(s.log.text(), `"count":5`))
	s = s.start()
	entries := s.audit("event=THROTTLED").Entries
	require.Len(t, entries, 1)
	assert.Equal(t, "a", entries[0].Signer)
	assert.Contains(t, entries[0].Reason, "5 refused REQUESTs and VERIFYs")
	assert.EqualValues(t, refusalBurst+8, s.wholeChain())
}

// A sidecar gives up on the records that a receipt lists, and sends a message again after a 429.
func TestThrottledRecordsAreNotLostAndDoNotDelayOthers(t *testing.T) {
	s := newWorld(t, filepath.Join(t.TempDir(), "store.db"), testPolicy).start()
	allowed := s.run(hop("a", "allowed", "b"))
	message := func(requests []*protocol.Request) []byte {
		records := protocol.Records{Envelope: protocol.NewEnvelope(protocol.TypeRecord)}
		for _, r := range requests {
			records.Records = append(records.Records, ended(r, 7))
		}
		return protocol.Marshal(records)
	}
	// Messages are sent until one is throttled. They are small, so that the last one needs little time to get through.
	const size = 20
	sent := 0
	var last []*protocol.Request
	for status := http.StatusOK; status == http.StatusOK; sent += size {
		require.Less(t, sent, 20*refusalBurst, "nothing was throttled")
		last = deniable(sent, size)
		status = s.post("a", protocol.TypeRecord, message(last)).Status
		require.Contains(t, []int{http.StatusOK, http.StatusTooManyRequests}, status)
	}

	mixed := message(append(last, allowed))
	s.post("a", protocol.TypeRecord, mixed)
	assert.Equal(t, [3]int64{0, 7, 0}, s.tokens("a"), "the record of allowed work is stored at the first try")
	require.Eventually(t, func() bool {
		answer := s.post("a", protocol.TypeRecord, mixed)
		return answer.Status == http.StatusOK && assert.JSONEq(t, `{"refused": []}`, string(answer.Body))
	}, time.Minute, 50*time.Millisecond)
	assert.EqualValues(t, sent+1, s.usage("").Total.Delegations)
}

func TestAPageOfTheLargestAuditEntriesIsBounded(t *testing.T) {
	const maxPageBytes = 5 << 20
	w := newWorld(t, filepath.Join(t.TempDir(), "store.db"), testPolicy)
	w.refusalRate = 1e9
	s := w.start()
	long := func(n int) string { return fmt.Sprintf("%s%06d", strings.Repeat(`"`, 250), n) }
	var requests []*protocol.Request
	for i := range 1000 {
		names := models(long(1), long(2), long(3), long(4), long(5), long(6))
		requests = append(requests, hop("a", numbered(i), "b", forUser(long(i)), names))
	}
	s.batch("a", requests[:500]...)
	s.batch("a", requests[500:]...)
	status, page := s.local(http.MethodGet, "/v1/audit?limit=1000&outcome=DENY", "")
	require.Equal(t, http.StatusOK, status)
	assert.Greater(t, len(page), 3<<20, "the entries are as large as they can be")
	assert.Less(t, len(page), maxPageBytes)
}
