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
		assert.Equal(t, written+"last", reader.awaitEnd())
	}
}
