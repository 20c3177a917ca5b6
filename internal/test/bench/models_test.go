package bench

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/modeltest"
)

// modelMesh is a mesh whose worker has a running task, and a gateway to a mock provider in this process.
type modelMesh struct {
	*meshtest.Mesh
	b        *bench
	provider *modeltest.Provider
	task     *meshtest.Call
}

func startModelMesh(b *bench, script modeltest.Script) *modelMesh {
	m := &modelMesh{b: b, provider: modeltest.Start(b, script)}
	m.Mesh = meshtest.Start(b, meshtest.Spec{Env: []string{"PROVIDER_KEY=" + modeltest.Key}, Apps: []meshtest.App{
		{ID: "caller"},
		{
			ID:           "worker",
			Capabilities: meshtest.Capability("work", "max_tokens: 1000000000", "max_execution_seconds: 3600"),
			Config:       m.provider.Gateways("{small: provider-model-a}", "env:PROVIDER_KEY"),
		},
	}})
	m.task = m.Hold(m.Client("caller"), meshtest.RequestTo("worker", "work"))
	return m
}

// finish ends the task, which must be charged what the provider counted for the metered calls, and stops the mesh.
func (m *modelMesh) finish() {
	var counted int64
	for _, call := range m.provider.Calls() {
		// A direct call still has the policy's name for the model.
		if call.Model != "small" {
			counted += call.Input + call.Output
		}
	}
	d := m.Finish(m.Client("caller"), m.task, `{"data": 1}`)
	require.Equal(m.b, counted, d.Tokens.Used())
	for _, id := range []string{"caller", "worker", protocol.GovernanceID} {
		m.Node(id).Kill()
	}
}

func chatBody(size int) string {
	return `{"model":"small","stream":true,"messages":[{"role":"user","content":` + text(size) + `}]}`
}

// stream begins a streamed chat, through the meter or directly. The caller closes the result.
func (m *modelMesh) stream(metered bool, body string) (io.ReadCloser, error) {
	url, key := m.provider.URL+"/v1", modeltest.Key
	if metered {
		url, key = m.task.Sidecar.OpenAIURL, m.task.Sidecar.Token
	}
	request, err := http.NewRequestWithContext(m.b.Context(), http.MethodPost, url+"/chat/completions",
		strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+key)
	response, err := m.Transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return nil, fmt.Errorf("the call was answered %s", response.Status)
	}
	return response.Body, nil
}

// awaitText reads a stream up to the next line that has the text.
func awaitText(lines *bufio.Reader, text string) error {
	for {
		if line, err := lines.ReadString('\n'); err != nil || strings.Contains(line, text) {
			return err
		}
	}
}

func modelCalls(b *bench) {
	b.timeFirstBytes()
	b.timeChunks()
	b.holdStreams()
}

// timeCommit returns the median time, in milliseconds, in which a store commits one small row.
func (b *bench) timeCommit(count int, pause time.Duration) float64 {
	const schema = "CREATE TABLE entries (id SERIAL_KEY, value TEXT);"
	db, err := sqldb.Open(b.Context(), sqldb.Options{
		Source: filepath.Join(b.TempDir(), "store.db"), Owner: "worker",
		Migrations: fstest.MapFS{"001_entries.sql": {Data: []byte(schema)}},
	})
	require.NoError(b, err)
	defer db.Close()
	times := make([]float64, count)
	for i := range times {
		time.Sleep(pause)
		start := time.Now()
		_, err := db.Exec(`INSERT INTO entries (value) VALUES ('a')`)
		times[i] = milliseconds(time.Since(start))
		require.NoError(b, err)
	}
	return median(times)
}

func (b *bench) timeFirstBytes() {
	calls := b.scaled(300)
	b.section("Metered model calls",
		"The median time to the first byte of a streamed chat, over %d calls by one agent, to a mock provider that "+
			"answers at once.\nWith no pause, each call begins while the one before it is still being settled.", calls)
	b.table("prompt", "pause between calls", "direct ms", "metered ms", "one commit ms", "added beyond the commit ms")
	m := startModelMesh(b, nil)
	firstByte := func(metered bool, body string, pause time.Duration) float64 {
		times := make([]float64, calls)
		for i := range times {
			time.Sleep(pause)
			start := time.Now()
			stream, err := m.stream(metered, body)
			require.NoError(b, err)
			_, err = stream.Read(make([]byte, 1))
			times[i] = milliseconds(time.Since(start))
			require.NoError(b, err)
			rest, err := io.ReadAll(stream)
			require.NoError(b, err)
			require.Contains(b, string(rest), "[DONE]")
			stream.Close()
		}
		return median(times)
	}
	for _, c := range []struct {
		size  int
		pause time.Duration
	}{{4 * kib, 0}, {4 * kib, 10 * time.Millisecond}, {64 * kib, 0}} {
		body, prompt := chatBody(c.size), fmt.Sprintf("%d KiB", c.size/kib)
		direct, metered := firstByte(false, body, c.pause), firstByte(true, body, c.pause)
		commit := b.timeCommit(calls, c.pause)
		added := metered - direct - commit
		b.row(prompt, c.pause, direct, metered, commit, added)
		b.atMost(fmt.Sprintf("time added to a model's first byte beyond one commit, %s, pause %s", prompt, c.pause),
			added, 1, " ms")
	}
	m.finish()
}

// timeChunks has the provider send each chunk only after the agent has the one before it. So the stream would never
// end if the meter kept a chunk back.
func (b *bench) timeChunks() {
	chunks := slices.Repeat([]string{"chunk"}, b.scaled(1000))
	next := make(chan bool)
	m := startModelMesh(b, func(modeltest.Call) modeltest.Reply {
		return modeltest.Reply{Chunks: chunks, BeforeChunk: func(ctx context.Context, _ int) {
			select {
			case <-next:
			case <-ctx.Done():
			}
		}}
	})
	delay := func(metered bool) float64 {
		stream, err := m.stream(metered, chatBody(kib))
		require.NoError(b, err)
		defer stream.Close()
		defer time.AfterFunc(meshtest.Patience, func() { stream.Close() }).Stop()
		lines, times := bufio.NewReader(stream), make([]float64, len(chunks))
		for i := range times {
			start := time.Now()
			next <- true
			require.NoError(b, awaitText(lines, `"content"`))
			times[i] = milliseconds(time.Since(start))
		}
		require.NoError(b, awaitText(lines, "[DONE]"))
		return median(times)
	}
	direct, metered := delay(false), delay(true)
	b.table("chunks, each sent once the last has arrived", "median delay, direct ms", "metered ms")
	b.row(len(chunks), direct, metered)
	b.atMost("delay added to each chunk of a model's stream", metered-direct, 1, " ms")
	m.finish()
}

// holdStreams opens many streams at once, and then lets each send a chunk every 100 ms.
func (b *bench) holdStreams() {
	streams, promptSize := b.scaled(1000), 64*kib
	allOpen := make(chan bool)
	chunks := slices.Repeat([]string{"chunk"}, 1+b.scaled(50))
	m := startModelMesh(b, func(modeltest.Call) modeltest.Reply {
		return modeltest.Reply{Chunks: chunks, BeforeChunk: func(_ context.Context, index int) {
			if index > 0 {
				<-allOpen
				time.Sleep(100 * time.Millisecond)
			}
		}}
	})
	worker, body := process{"worker", m.Node("worker").PID()}, chatBody(promptSize)
	before := worker.rss(b)
	var opened, ended sync.WaitGroup
	opened.Add(streams)
	for range streams {
		ended.Go(func() {
			stream, err := m.stream(true, body)
			opened.Done()
			if assert.NoError(b, err) {
				defer stream.Close()
				assert.NoError(b, awaitText(bufio.NewReader(stream), "[DONE]"))
			}
		})
	}
	opened.Wait()
	close(allOpen)
	ended.Wait()
	b.table("streams open at once", "prompt", "the sidecar's MiB before", "peak MiB")
	b.row(streams, fmt.Sprintf("%d KiB", promptSize/kib), before, worker.peak(b))
	b.atMost(fmt.Sprintf("memory of a sidecar with %d model streams", streams), worker.peak(b), 200, " MiB")
	m.finish()
}
