//go:build integration

package webhook

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/platform/notify"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
)

func TestReplicasShareWhatAnotherHasLeft(t *testing.T) {
	source := dbtest.StartPostgres(t).NewDatabase(t)
	gone, a, b, without := newFixture(t, source), newFixture(t, source), newFixture(t, source), newFixture(t, source)
	gone.queue.Subscribe(notify.Subscribers{protocol.EventDelegationEnded: {gone.queue.LaneOf(string(first.URL))}})
	without.start(second)
	a.start(first)
	b.start(first)
	gone.add(200)
	meshtest.Eventually(t, "all are delivered", func() bool { return gone.stored() == 0 })

	tries := append(a.triesAt("0.hidden.test"), b.triesAt("0.hidden.test")...)
	ids := map[string]bool{}
	for _, try := range tries {
		ids[try.id] = true
	}
	assert.Len(t, ids, 200)
	assert.Len(t, tries, 200)
}
