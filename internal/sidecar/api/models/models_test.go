package models_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/modeltest"
)

const (
	plain    = `{"model":"small"}`
	streamed = `{"model":"small","stream":true}`
	// Each of those reserves its estimate and the gateway's max_output.
	plainReservation, streamReservation = 5 + 500, 8 + 500
)

func TestEachAPIIsChargedTheProvidersFigures(t *testing.T) {
	m := start(t, always(modeltest.Reply{Input: 100, Cached: 60, CacheWrite: 30, Output: 7}))
	want := protocol.Metered{{Model: "small", Input: 10, CachedInput: 60, CacheWrite: 30, Output: 7}}
	for _, path := range []string{chat, responses, messages} {
		for _, body := range []string{plain, streamed, `{"model":"model-a"}`} {
			a := m.agent(10_000)
			got := a.call(path, body)
			assert.Contains(t, got.text, "there.")
			assert.False(t, got.broken)
			assert.Equal(t, want, a.spent(), "%s %s", path, body)
		}
	}
	for _, call := range m.provider.Calls() {
		assert.Equal(t, "model-a", call.Model)
		assert.EqualValues(t, 500, call.Limit)
	}
	a := m.agent(10_000)
	a.call(embeddings, plain)
	assert.Equal(t, protocol.Metered{{Model: "small", Input: 100}}, a.spent())
}

func TestTheListOfModelsAndCountingTokensAreFree(t *testing.T) {
	m := start(t, nil)
	a := m.agent(0)
	assert.Contains(t, a.call("/openai/v1/models", "").text, `"owned_by"`)
	assert.Contains(t, a.call("/anthropic/v1/models?limit=2", "").text, `"has_more"`)
	assert.JSONEq(t, `{"input_tokens":4}`, a.call(messages+"/count_tokens?beta=true", plain).text)
	calls := m.provider.Calls()
	assert.Equal(t, "limit=2", calls[1].Query)
	assert.Equal(t, `{"model":"model-a"}`, string(calls[2].Body))
	assert.Empty(t, a.spent())
}

func TestARefusedCallNeverReachesTheProvider(t *testing.T) {
	m := start(t, nil)
	a := m.agent(1000)
	withText := func(size int) string { return `{"model":"small","input":"` + strings.Repeat("a", size) + `"}` }
	for _, c := range []struct {
		path, body string
		status     int
		want       string
	}{
		{chat, `{"model":"large"}`, 403, `"code":"model_not_allowed"`},
		{chat, `{"model":"model-b"}`, 403, `its originator allows [\"small\"]`},
		{embeddings, `{"model":"Small"}`, 403, `"code":"model_not_allowed"`},
		{messages, `{"model":"large"}`, 403, `{"type":"error","error":{"type":"permission_error","message":"MODEL_NOT`},
		{messages + "/count_tokens", `{"model":"large"}`, 403, "MODEL_NOT_ALLOWED"},
		{chat, `{"model":"small","Model":"large"}`, 400, `"type":"invalid_request_error"`},
		{chat + "?model=large", plain, 400, "?model is not a parameter"},
		{responses, `{"model":"small","background":true}`, 403, "`background` is refused"},
		{responses, withText(4000), 402, `"type":"insufficient_quota"`},
		{messages, `{"model":"small","max_tokens":2000,"thinking":{"budget_tokens":1024}}`, 402, "billing_error"},
		{chat, withText(maxBody), 413, "limits.max_body"},
		{chat, "", 404, `"code":"not_found"`},
		{"/openai/v1/completions", plain, 404, `"code":"not_found"`},
		{"/openai/v1/responses/compact", plain, 404, `"code":"not_found"`},
		{"/openai/v1/models/../files", "", 404, `"code":"not_found"`},
		{messages + "/batches", plain, 404, "not_found_error"},
	} {
		got := a.call(c.path, c.body)
		assert.Equal(t, c.status, got.StatusCode, "%s %.60s", c.path, c.body)
		assert.Contains(t, got.text, c.want)
	}
	assert.Contains(t, a.call(messages, plain, "X-Api-Key", modeltest.Key).text, "authentication_error")
	assert.Empty(t, m.provider.Calls())
	assert.Empty(t, a.spent())
}

func TestTheOutputIsCappedAtWhatIsLeft(t *testing.T) {
	m := start(t, always(modeltest.Reply{Input: 5, Output: 1 << 20}))
	a := m.agent(800)
	for _, want := range []int{200, 200, 402} {
		assert.Equal(t, want, a.call(chat, plain).StatusCode)
	}
	assert.EqualValues(t, 290, m.provider.Calls()[1].Limit)
	assert.EqualValues(t, 800, a.spent().Total())
}

// Each prompt takes a token for every byte, which is four times its estimate.
func TestCallsSideBySideOverrunByOneEstimateAtMost(t *testing.T) {
	body := `{"model":"small","max_tokens":1,"input":"` + strings.Repeat("a", 2000) + `"}`
	m := start(t, always(modeltest.Reply{Input: int64(len(body))}))
	a := m.agent(9000)
	var loops sync.WaitGroup
	for range 16 {
		loops.Go(func() {
			for a.call(chat, body).StatusCode == http.StatusOK {
			}
		})
	}
	loops.Wait()
	assert.Equal(t, m.provider.Tokens(), a.spent().Total())
	assert.Greater(t, m.provider.Tokens(), int64(9000))
	assert.LessOrEqual(t, m.provider.Tokens(), int64(9000+len(body)*3/4))
}

func TestWhichHeadersPass(t *testing.T) {
	m := start(t, always(modeltest.Reply{Status: 429, Body: "{}", Header: http.Header{
		"Retry-After": {"3"}, "Request-Id": {"for " + modeltest.Key}, "X-Ratelimit-Limit-Tokens": {"9"},
		"Set-Cookie": {"a=b"}, "Openai-Organization": {"ours"},
	}}))
	a := m.agent(1000)
	got := a.call(messages, plain, "X-Api-Key", string(a.task.Ref.ID()), "Anthropic-Beta", "b", "Cookie", "c=d",
		"Anthropic-Workspace-Id", "w", "X-Litellm-Api-Key", "k", "Content-Type", "text/plain")
	sent := m.provider.Calls()[0].Header
	sent.Del("Content-Length")
	assert.Equal(t, http.Header{
		"X-Api-Key": {modeltest.Key}, "Anthropic-Version": {"2023-06-01"}, "Anthropic-Beta": {"b"},
		"Content-Type": {"application/json"}, "Accept-Encoding": {"identity"}, "User-Agent": {"Go-http-client/1.1"},
	}, sent)
	assert.Equal(t,
		[]string{"Content-Length", "Content-Type", "Date", "Request-Id", "Retry-After", "X-Ratelimit-Limit-Tokens"},
		slices.Sorted(maps.Keys(got.Header)))
	assert.Equal(t, "for [hidden]", got.Header.Get("Request-Id"))
}

func TestAProvidersErrorArrivesWithoutTheKey(t *testing.T) {
	var status atomic.Int64
	m := start(t, func(modeltest.Call) modeltest.Reply {
		return modeltest.Reply{Status: int(status.Load()), Body: `{"error": "bad key ` + modeltest.Key + `"}`}
	})
	for code, cost := range map[int64]int64{
		400: 0, 401: 0, 429: 0, 503: 0, 529: 0, 408: plainReservation, 500: plainReservation, 504: plainReservation,
	} {
		status.Store(code)
		a := m.agent(1000)
		got := a.call(chat, plain)
		assert.EqualValues(t, code, got.StatusCode)
		assert.Equal(t, `{"error": "bad key [hidden]"}`, got.text)
		assert.Equal(t, cost, a.spent().Total(), code)
	}
}

func TestARedirectIsNotFollowed(t *testing.T) {
	elsewhere := modeltest.Start(t, nil)
	m := start(
		t,
		always(modeltest.Reply{Status: 307, Header: http.Header{"Location": {elsewhere.URL + modeltest.Chat}}}),
	)
	a := m.agent(1000)
	got := a.call(chat, plain)
	assert.Equal(t, http.StatusBadGateway, got.StatusCode)
	assert.Contains(t, got.text, "redirect")
	assert.Empty(t, elsewhere.Calls())
	assert.Zero(t, a.spent().Total())
}

func TestAProviderThatCannotBeReachedCostsNothing(t *testing.T) {
	m := start(t, nil)
	// This server does not speak TLS, so the call fails before any of it is sent.
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	m.configure(strings.Replace(server.URL, "http:", "https:", 1))
	a := m.agent(1000)
	got := a.call(messages, plain)
	assert.Equal(t, http.StatusBadGateway, got.StatusCode)
	assert.NotContains(t, got.text, "127.0.0.1")
	assert.Zero(t, a.spent().Total())
}

func TestAnAnswerWithoutUsageCostsTheReservation(t *testing.T) {
	for name, c := range map[string]struct {
		reply modeltest.Reply
		// status is that of an answer that is not streamed.
		status int
		broken bool
	}{
		"no usage":   {modeltest.Reply{NoUsage: true}, 200, false},
		"broken off": {modeltest.Reply{Input: 1, BreakOff: true}, 502, true},
		"too large":  {modeltest.Reply{Input: 1, Chunks: []string{strings.Repeat("a", maxBody)}}, 413, true},
	} {
		m := start(t, always(c.reply))
		for _, path := range []string{chat, responses, messages} {
			a := m.agent(1000)
			assert.Equal(t, c.status, a.call(path, plain).StatusCode, name)
			assert.EqualValues(t, plainReservation, a.spent().Total(), "%s: %s", name, path)

			a = m.agent(1000)
			got := a.call(path, streamed)
			assert.Equal(t, c.broken, got.broken, "%s: %s", name, path)
			assert.Equal(t, c.broken, strings.Contains(got.text, "event: error\n"), "%s: %s", name, path)
			assert.EqualValues(t, streamReservation, a.spent().Total(), "%s: %s", name, path)
		}
	}
}

func TestABrokenStreamCostsTheInputThatWasReported(t *testing.T) {
	a := start(t, always(modeltest.Reply{Input: 900, BreakOff: true})).agent(1000)
	a.call(messages, streamed)
	assert.EqualValues(t, 900+500, a.spent().Total())
}

func TestAStreamKeepsTheProvidersBytes(t *testing.T) {
	const usage = "data: {\"choices\":[],\r\ndata:\"usage\":{\"prompt_tokens\":3,\"completion_tokens\":4}}\r\n\r\n"
	first := ": still thinking\n\nid: 1\ndata: {\"text\":\"" + strings.Repeat("a", 100_000) + "KEY\"}\r\n\r\n"
	a := start(t, always(modeltest.Reply{
		Status: 200, Header: http.Header{"Content-Type": {"text/event-stream; charset=utf-8"}},
		Body: strings.Replace(first, "KEY", modeltest.Key, 1) + usage + "data: [DONE]\n\n: bye",
	})).agent(10_000)
	first = strings.Replace(first, "KEY", "[hidden]", 1)
	asks := `{"model":"small","stream":true,"stream_options":{"include_usage":true}}`
	assert.Equal(t, first+usage+"data: [DONE]\n\n: bye", a.call(chat, asks).text)
	assert.Equal(t, first+"data: [DONE]\n\n: bye", a.call(chat, streamed).text, "the agent did not ask for usage")
	assert.EqualValues(t, 2*7, a.spent().Total())
}

// holding is a script whose streams wait after their first chunk, until the sidecar leaves.
func holding(aborted chan<- bool) modeltest.Script {
	return always(modeltest.Reply{Input: 1, BeforeChunk: func(ctx context.Context, index int) {
		if index == 1 {
			<-ctx.Done()
			aborted <- true
		}
	}})
}

// openStream returns a stream that has been read up to its first chunk.
func (a agent) openStream(path, body string) (rest io.Reader, closer io.Closer) {
	response := a.open(path, body)
	lines := bufio.NewReader(response.Body)
	for line := ""; !strings.Contains(line, "Hello"); {
		var err error
		line, err = lines.ReadString('\n')
		require.NoError(a.t, err)
	}
	return lines, response.Body
}

func TestAStreamIsAbortedWhenItsTaskEndsOrItsAgentLeaves(t *testing.T) {
	aborted := make(chan bool, 1)
	m := start(t, holding(aborted))
	for _, path := range []string{chat, responses, messages} {
		a := m.agent(1000)
		rest, _ := a.openStream(path, streamed)
		m.api.Accounts.TaskEnded(a.task.Ref)
		text, err := io.ReadAll(rest)
		assert.Error(t, err)
		assert.Regexp(t, `(?i)event: error\ndata: .*task_ended`, string(text))
		meshtest.Receive(t, "the provider's call is aborted", aborted)
		assert.EqualValues(t, streamReservation, a.spent().Total())

		a = m.agent(1000)
		_, stream := a.openStream(path, streamed)
		stream.Close()
		meshtest.Receive(t, "the provider's call is aborted", aborted)
		assert.EqualValues(t, streamReservation, a.spent().Total())
	}
}

func TestAPromptLeavesTheMemoryBudgetOnceItIsSent(t *testing.T) {
	const streams = 5
	a := start(t, holding(make(chan bool, streams))).agent(100_000_000)
	body := fmt.Sprintf(`{"model":"small","stream":true,"input":%q}`, strings.Repeat("a", maxBody*3/4))
	for range streams {
		a.openStream(chat, body)
	}
	assert.Len(t, a.provider.Calls(), streams)
}
