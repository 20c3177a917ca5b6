package mcp_test

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

const search = `  - capability_id: search
    input_context_types:
      - context_type: query
        schema:
          type: object
          required: [text]
          properties: {text: {type: string}, limit: {type: integer}, tags: {type: array, items: {type: string}}}
    output_context_type: {context_type: output}
    run: {http: "{{agent}}"}
`

func TestWhatModelsAndClientsSend(t *testing.T) {
	t.Parallel()
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{
		{ID: "a"}, {ID: "b", Agent: meshtest.Agent(meshtest.Echo), Capabilities: search},
	}})
	a := m.Node("a")
	const query = `"query":{"text":"x"}`
	for name, c := range map[string]*client{
		"http":  connect(t, overHTTP(a.Client), ""),
		"stdio": connect(t, overStdio(t, nil, "mcp", "--config", a.Config), ""),
	} {
		t.Run(name+" arguments", func(t *testing.T) {
			for arguments, want := range map[string]string{
				`{"query":{"text":"x","limit":null,"tags":null}}`:         `{"text":"x"}`,
				`{"query":{"text":"5","limit":"5","tags":"[\"a\"]"}}`:     `{"text":"5","limit":5,"tags":["a"]}`,
				strconv.Quote(`{` + query + `}`):                          `{"text":"x"}`,
				`{` + query + `,"imdp_options":null}`:                     `{"text":"x"}`,
				`{` + query + `,"imdp_options":"{\"wait_seconds\":50}"}`:  `{"text":"x"}`,
				`{` + query + `,"imdp_options":{"timeout_seconds":50.0}}`: `{"text":"x"}`,
				`{` + query + `,"imdp_options":{"timeout_seconds":"50"}}`: `{"text":"x"}`,
				`{` + query + `,"imdp_options":{"wait_seconds":"50"}}`:    `{"text":"x"}`,
			} {
				o := c.call(t, "search", arguments)
				if assert.Equal(t, protocol.StatusSuccess, o.Status, "%s: %s", arguments, o.text) {
					assert.Equal(t, `{"query":`+want+`}`, string(o.Result.Data))
				}
			}
		})
		t.Run(name+" an object in a string is pruned", func(t *testing.T) {
			o := c.call(t, "search", `{"query":"{\"text\":\"x\",\"card\":\"4111\"}"}`)
			require.Equal(t, protocol.StatusSuccess, o.Status, o.text)
			assert.Equal(t, `{`+query+`}`, string(o.Result.Data))
			assert.Equal(t, []string{"/query/card"}, o.Withheld)
		})
		t.Run(name+" an extra argument to imdp_result", func(t *testing.T) {
			id := c.call(t, "search", `{`+query+`}`).DelegationID
			o := c.call(t, "imdp_result", fmt.Sprintf(`{"delegation_id":%q,"wait_seconds":"5",%s}`, id, query))
			assert.Equal(t, protocol.StatusSuccess, o.Status, o.text)
		})
		t.Run(name+" what has no one meaning is refused", func(t *testing.T) {
			for arguments, words := range map[string]string{
				`{"query":{"text":null}}`: "/query",
				`{"query":"x"}`:           "/query",
				`{` + query + `,"imdp_options":{"timeout_seconds":5.5}}`:    "timeout_seconds must be a whole number",
				`{` + query + `,"imdp_options":{"wait_seconds":"a while"}}`: "wait_seconds must be a number",
				`{` + query + `,"imdp_options":{"wait_seconds":"NaN"}}`:     "wait_seconds must be a number",
			} {
				o := c.call(t, "search", arguments)
				assert.True(t, o.isError, arguments)
				assert.Contains(t, o.text, words)
			}
		})
	}
	call := callMessage("search", `{`+query+`}`)
	t.Run("one Accept type", func(t *testing.T) {
		for accept, start := range map[string]string{
			"application/json": `{"jsonrpc"`, "": `{"jsonrpc"`, "text/event-stream": "event:", "*/*": "event:",
		} {
			status, body := post(t, a.Client, call, "Accept", accept)
			assert.Equal(t, http.StatusOK, status)
			assert.True(t, strings.HasPrefix(body, start), "%s: %s", accept, body)
			assert.Contains(t, body, `"status":"SUCCESS"`)
		}
	})
	t.Run("a batch", func(t *testing.T) {
		second := strings.Replace(callMessage("search", `{"query":{"text":"y","card":1}}`), `"id":1`, `"id":2`, 1)
		for accept, start := range map[string]string{"application/json": "[", "text/event-stream": "event:"} {
			_, body := post(t, a.Client, "["+call+","+second+"]", "Accept", accept)
			assert.True(t, strings.HasPrefix(body, start), body)
			assert.Contains(t, body, `"data":{`+query+`}`)
			assert.Contains(t, body, `"data":{"query":{"text":"y"}}`)
		}
	})
	t.Run("a malformed line", func(t *testing.T) {
		cmd := exec.Command(meshtest.Binary(t), "mcp", "--config", a.Config)
		cmd.Stdin = strings.NewReader("{\nnot JSON\n")
		out, err := cmd.Output()
		require.NoError(t, err)
		assert.Equal(t, 2, strings.Count(string(out), `"code":-32700`))
	})
}

func TestStalledReadersDoNotHoldUpALargeResult(t *testing.T) {
	t.Parallel()
	// The result is larger than the sockets' buffers, so its writer has to wait for the reader.
	data := "[\n\"" + strings.Repeat("x", 12<<20) + "\",\r\n1.10]"
	agent := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"data":`+data+`}`)
	})
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{
		{ID: "a", Config: "limits: {bytes_in_flight: 16MiB}"},
		{ID: "b", Agent: agent, Capabilities: meshtest.Capability("large")},
	}})
	a := m.Node("a")
	collect := callMessage("imdp_result", handle(a.Await(a.Ask("large", "1").DelegationID).DelegationID))

	_, batched := post(t, a.Client, "["+collect+"]")
	assert.Contains(t, batched, "does not fit in this batch")

	// The stalled reader needs a new connection. The kernel enlarges the buffer of one that has carried a large body,
	// and the whole result could then fit in it.
	fresh := *a.Client
	fresh.Transport = &http.Transport{DisableKeepAlives: true}
	stalled := send(t, &fresh, collect)
	defer stalled.Body.Close()
	_, body := post(t, a.Client, collect)
	assert.True(t, strings.Contains(body, `"data":`+strings.NewReplacer("\n", "", "\r", "").Replace(data)))

	got, _ := io.Copy(io.Discard, stalled.Body) // It fails unless the sidecar gave up between two writes.
	assert.Less(t, got, int64(len(data)), "the stalled reader kept its result in memory")
}
