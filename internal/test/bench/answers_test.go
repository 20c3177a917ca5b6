package bench

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"slices"
	"time"

	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/meshtest"
)

// endOfLarge is how the data of the agent's 15 MiB answer ends.
const endOfLarge = `x end"`

func largeAnswers(b *bench) {
	b.section("Large answers", "Each row has fresh processes, and ends with an ordinary delegation that must succeed.")
	b.table("load", "seconds", "sender's peak RSS MiB", "delegate's peak RSS MiB", "governance's peak RSS MiB")
	capabilities := onAgent("echo") + onAgent("large") + onAgent("endless") + onAgent("wordy") +
		capability("large_mcp", textSchema, `{mcp: {url: "{{agent}}/large/mcp", tool: large}}`) +
		capability("large_a2a", textSchema, `{a2a: "{{agent}}/large"}`)
	run := func(name string, load func(m *mesh)) {
		m := startMesh(b, capabilities, meshtest.Spec{})
		defer m.kill()
		start := time.Now()
		load(m)
		measure(b, m.doing(name, m.job, 0), counted(1, 1))
		peaks := []float64{m.processes[0].peak(b), m.processes[1].peak(b), m.processes[2].peak(b)}
		b.row(name, time.Since(start).Seconds(), peaks[0], peaks[1], peaks[2])
		b.atMost("peak RSS of any process: "+name, slices.Max(peaks), 400, " MiB")
	}

	answers, endless, readers, failures := b.scaled(32), b.scaled(64), b.scaled(40), b.scaled(1000)
	for _, via := range []struct{ key, id string }{{"http", "large"}, {"mcp", "large_mcp"}, {"a2a", "large_a2a"}} {
		run(fmt.Sprintf("%d answers of 15 MiB at once, through `run.%s`", answers, via.key), func(m *mesh) {
			measure(b, m.doing(via.id, delegateUntil(via.id, endOfLarge), 1), counted(answers, answers))
		})
	}
	run(fmt.Sprintf("%d endless answers at once", endless), func(m *mesh) {
		measure(b, m.doing("endless", delegateUntil("endless", "RESULT_INVALID"), 0), counted(endless, endless))
	})
	run(fmt.Sprintf("%d stalled readers of a 15 MiB result", readers), func(m *mesh) {
		b.stallReaders(m, readers, "")
	})
	run(fmt.Sprintf("%d stalled event streams of a 15 MiB result", readers), func(m *mesh) {
		b.stallReaders(m, readers, "/events")
	})
	run(fmt.Sprintf("listing %d failures with the largest errors", failures), func(m *mesh) {
		measure(b, m.doing("wordy", delegateUntil("wordy", "WORDY"), 0), counted(4, failures))
		require.Equal(b, failures, b.countListed(m.nodes[0], "/v1/delegations"))
		require.Equal(b, failures, b.countListed(m.nodes[1], "/v1/tasks"))
	})
}

// delegateUntil is the job of making a small delegation, and reading it until it has ended with the wanted text.
func delegateUntil(capabilityID, want string) job {
	request := newTemplate(delegation(capabilityID, echoContext(kib)))
	return func(c *client, stamp []byte) error {
		path, err := submit(c, request.with(stamp))
		if err != nil {
			return err
		}
		return getPatiently(c, path+"?wait=150", want)
	}
}

// getPatiently reads a path whose answer must hold want, and tries again for as long as it is told to.
func getPatiently(c *client, path, want string) error {
	for until := time.Now().Add(meshtest.Patience); ; {
		err := get(path, want)(c, nil)
		refused, ok := errors.AsType[*refusal](err)
		if !ok || time.Now().After(until) {
			return err
		}
		time.Sleep(refused.retryAfter)
	}
}

// stallReaders opens connections that ask for a large result and read nothing. One more reader must still get it.
func (b *bench) stallReaders(m *mesh, readers int, suffix string) {
	c := m.newClient()
	defer c.close()
	path, err := submit(c, [][]byte{[]byte(delegation("large", echoContext(kib)))})
	require.NoError(b, err)
	require.NoError(b, getPatiently(c, path+"?wait=150", endOfLarge))
	request := fmt.Sprintf("GET %s HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\n\r\n",
		path+suffix, m.address, m.token)
	defer b.openConnections(m.address, readers, request)()
	time.Sleep(b.duration)
	require.NoError(b, getPatiently(c, path, endOfLarge))
}

// openConnections opens connections, writes the text on each, and leaves them open.
func (b *bench) openConnections(address string, count int, text string) (closeAll func()) {
	var conns []net.Conn
	for range count {
		conn, err := net.Dial("tcp", address)
		require.NoError(b, err)
		conns = append(conns, conn)
		_, _ = conn.Write([]byte(text)) // The server may have dropped the connection already.
	}
	return func() {
		for _, conn := range conns {
			conn.Close()
		}
	}
}

var nextCursor = regexp.MustCompile(`"next_cursor":"(\w+)"`)

// countListed asks for the largest pages of a list, and counts the rows on all of them.
func (b *bench) countListed(n *meshtest.Node, path string) (rows int) {
	c := localAPI(n).newClient()
	defer c.close()
	for query := "?limit=1000"; ; {
		page, err := c.call(http.MethodGet, path+query)
		require.NoError(b, err)
		rows += bytes.Count(page, []byte(`"delegation_id"`))
		cursor := nextCursor.FindSubmatch(page)
		if cursor == nil {
			return rows
		}
		query = "?limit=1000&cursor=" + string(cursor[1])
	}
}
