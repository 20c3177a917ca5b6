package delegate

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

// governanceAhead is how far governance's clock is from this one's.
const governanceAhead = time.Hour

// granted returns a DELEGATE with a grant that governance has just issued.
func (w *world) granted(id protocol.ID) Arrival {
	// The store must have been healthy for longer than the grant is old.
	w.sleep(time.Millisecond)
	m := arrival(id)
	work := w.manifest.Find("work").Request(protocol.TypeRequest)
	work.DelegationID, work.AppID, work.Delegate = id, "a", "b"
	work.ContextTypes = []string{"input"}
	work.ContextSHA256 = m.Context.Payload.SHA256()
	m.Grant = party(protocol.GovernanceID).Keys[0].SealGrant(&protocol.Grant{
		IssuedAt:       time.Now().Add(governanceAhead).UnixMilli(),
		TimeoutSeconds: m.TimeoutSeconds,
		Governance:     protocol.Governance{AppID: "a", UserID: "from the grant"},
	}, work)
	return m
}

func TestAGrantThatIsNotGoodStartsNothing(t *testing.T) {
	var scenarios []scenario
	for name, spoil := range map[string]func(*world, *Arrival){
		"forged":              func(_ *world, m *Arrival) { m.Grant = "e30" + m.Grant[len(m.Grant)-65:] },
		"stale":               func(w *world, _ *Arrival) { w.sleep(protocol.GrantLife) },
		"of another id":       func(w *world, m *Arrival) { m.Grant = w.granted("other").Grant },
		"for another context": func(_ *world, m *Arrival) { m.Context.Payload = protocol.Raw(`{"input": "else"}`) },
		"for less time":       func(_ *world, m *Arrival) { m.TimeoutSeconds++ },
		"without a watch":     func(w *world, _ *Arrival) { w.set(func() { w.watchBroken = true }) },
		"older than a stop":   func(w *world, _ *Arrival) { w.apply(recheck) },
		"older than the process": func(w *world, _ *Arrival) {
			w.sleep(time.Millisecond)
			w.restart()
		},
	} {
		scenarios = append(scenarios, scenario{name, "", func(w *world) {
			m := w.granted("t")
			w.set(func() { w.denying = true })
			spoil(w, &m)
			assert.Equal(w.t, protocol.CodeGovernanceDenied, w.offer(m))
			assert.Empty(w.t, w.calls)
		}})
	}
	runScenarios(t, scenarios)
}

func TestWorkUnderAGrant(t *testing.T) {
	runScenarios(t, []scenario{
		{"starts once, and its VERIFY outlives the task and a crash", "", func(w *world) {
			w.answerWith(protocol.PathVerify, http.StatusBadGateway)
			m := w.granted("t")
			require.Empty(w.t, w.offer(m))
			assert.Equal(w.t, "from the grant", w.call(1).Task.Governance.UserID)
			w.call(1).answers(success)
			require.Empty(w.t, w.offer(m))
			w.call(1)

			_, _, err := w.Accept(w.t.Context(), w.granted("next"))
			require.Error(w.t, err, "a grant was used while VERIFYs were failing")
			w.answerWith(protocol.PathVerify, 0)
			w.restart()
			w.sleep(time.Minute)
			require.Len(w.t, w.verifies, 1)
			assert.True(w.t, w.verifies[0].Granted)
		}},
		{"has its VERIFY sent before a shutdown, even right after a restart", "", func(w *world) {
			w.answerWith(protocol.PathVerify, http.StatusBadGateway)
			require.Empty(w.t, w.offer(w.granted("t")))
			w.call(1).answers(success)
			w.stopProcess()
			w.answerWith(protocol.PathVerify, 0)
			w.start()
			w.Flush(w.t.Context())
			w.set(func() { assert.Len(w.t, w.verifies, 1) })
		}},
		{"is cancelled by a late denial", "", func(w *world) {
			w.suspended = []protocol.ID{"t"}
			require.Empty(w.t, w.offer(w.granted("t")))
			assert.Error(w.t, w.call(1).ctx.Err())
			assert.Nil(w.t, w.stopped("t").Tokens)
		}},
		{"is verified first if it has to queue", "max_concurrency: 1", func(w *world) {
			w.accept("first")
			require.Empty(w.t, w.offer(w.granted("t")))
			require.Len(w.t, w.verifies, 2)
			assert.False(w.t, w.verifies[1].Granted)
		}},
		{"does not start after its own order to stop", "", func(w *world) {
			w.apply(order("t"))
			assert.Equal(w.t, protocol.CodeCancelled, w.offer(w.granted("t")))
			assert.Empty(w.t, w.calls)
		}},
	})
}

func TestARepeatWithAGrantGetsTheFirstAnswerAndChangesNothing(t *testing.T) {
	var scenarios []scenario
	for name, meanwhile := range map[string]func(*world){
		"while the task runs": func(*world) {},
		"after its end":       func(w *world) { w.call(1).answers(success) },
		"after the grant lapsed": func(w *world) {
			w.call(1).answers(success)
			w.sleep(protocol.GrantLife)
		},
		"during a shutdown": func(w *world) { w.draining.Store(true) },
	} {
		scenarios = append(scenarios, scenario{name, "", func(w *world) {
			m := w.granted("t")
			require.Empty(w.t, w.offer(m))
			meanwhile(w)
			before := w.task("t").State
			assert.Empty(w.t, w.offer(m))
			m.Context.Payload = protocol.Raw(`{"input": "else"}`)
			assert.Equal(w.t, protocol.CodeDelegationConflict, w.offer(m))

			w.sleep(pollInterval)
			w.call(1)
			assert.Equal(w.t, before, w.task("t").State)
			assert.Equal(w.t, 1, len(w.verifies), "governance would put the denial of another VERIFY in the audit log")
		}})
	}
	runScenarios(t, scenarios)
}

// offerTakingResult sends a DELEGATE that takes a result as its answer. It returns a function that waits for the answer.
func (w *world) offerTakingResult(id protocol.ID, stored ...protocol.ID) (answer func() []byte) {
	m := arrival(id)
	m.TakesResult, m.StoredResults = true, stored
	answered := make(chan []byte, 1)
	go func() {
		result, _, err := w.Accept(w.t.Context(), m)
		assert.NoError(w.t, err)
		answered <- result
	}()
	synctest.Wait()
	return func() []byte { return <-answered }
}

func TestAResultAsTheAnswerToItsDelegate(t *testing.T) {
	afterQuickCall := func(test func(*world)) func(*world) {
		return func(w *world) {
			assert.Nil(w.t, w.offerTakingResult("first")(), "nothing is known of the agent yet")
			w.call(1).answers(success)
			w.results = nil
			test(w)
		}
	}
	runScenarios(t, []scenario{
		{"is owed until the sender confirms it", "", afterQuickCall(func(w *world) {
			answer := w.offerTakingResult("t")
			w.call(2).answers(success)
			assert.Contains(w.t, string(answer()), `"status":"SUCCESS"`)
			assert.True(w.t, w.task("t").ResultOwed)
			w.offerTakingResult("next", "t", "next")
			w.sleep(2 * pollInterval)
			assert.False(w.t, w.task("t").ResultOwed)
			assert.Empty(w.t, w.results)
			w.call(3).answers(success)
			w.ended("next", protocol.StatusSuccess, "")
		})},
		{"goes to the callback if it is not confirmed, even after a crash", "", afterQuickCall(func(w *world) {
			answer := w.offerTakingResult("t")
			w.call(2).answers(success)
			require.NotNil(w.t, answer())
			w.restart()
			w.ended("t", protocol.StatusSuccess, "")
		})},
		{"is waited for only once if the work has become slow", "", afterQuickCall(func(w *world) {
			began := time.Now()
			assert.Nil(w.t, w.offerTakingResult("slow")())
			assert.Nil(w.t, w.offerTakingResult("next")())
			assert.Equal(w.t, replyWait, time.Since(began))
			w.calls[1].answers(success)
			w.ended("slow", protocol.StatusSuccess, "")
		})},
	})
}
