//go:build integration

package e2e

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/test/kit/meshtest"
)

func TestOutputPassesThroughAnyReplica(t *testing.T) {
	t.Parallel()
	m := newPostgresPair(t, pairSpec{})
	m.Start()
	a2, b2 := startReplica(m.a), startReplica(m.b)
	call := m.hold("work")
	m.Proxies["a"].SetTargets(m.a.URL, a2.URL)
	readers := []*outputReader{
		readOutput(t, m.a.Client, call.DelegationID),
		readOutput(t, a2.Client, call.DelegationID),
	}

	var written string
	for i := range 50 {
		piece := strconv.Itoa(i) + " "
		writeOutput(t, call.At([]*meshtest.Node{b2, m.b}[i%2]), piece)
		written += piece
	}
	for _, reader := range readers {
		reader.await(written)
	}
	// The replica that takes the agent's answer sends what the other has left behind.
	unblock := m.Block("a", "/imdp/v1/output")
	writeOutput(t, call.At(b2), "last")
	b2.Kill()
	unblock()
	call.Succeed()
	for _, reader := range readers {
		assert.Equal(t, written+"last", reader.whole())
	}
}

func TestAReleasedSenderGetsNoOutput(t *testing.T) {
	t.Parallel()
	m := meshtest.New(t, meshtest.Spec{Apps: []meshtest.App{{ID: "a"}, meshtest.Offering("b", "work")}})
	m.Node("a").Binary = meshtest.Released(t)
	m.Start()
	call := m.Hold(m.Client("a"), meshtest.RequestTo("b", "work"))
	reader := readOutput(t, m.Client("a"), call.DelegationID)
	writeOutput(t, call.Client, "a", "b")
	call.Succeed()
	assert.Empty(t, reader.whole())
	for _, node := range []string{"a", "b"} {
		assert.NotRegexp(t, `(?i)"level":"(warn|error)"`, m.Node(node).Log())
	}
}
