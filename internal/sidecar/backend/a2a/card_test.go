package a2a_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
	"imdp/internal/test/kit/a2aagent"
	"imdp/internal/test/kit/backendtest"
)

const cardPath = "/.well-known/agent-card.json"

// tellRequest answers a message with the URL and the JSON-RPC method of its request.
func tellRequest(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Method string `json:"method"`
	}
	body, _ := io.ReadAll(r.Body)
	_ = protocol.Unmarshal(body, &request)
	fmt.Fprintf(w, `{"result":{"message":{"parts":[{"text":"%s %s"}]}}}`, r.URL, request.Method)
}

func TestTheCardChoosesThePathButNotTheHost(t *testing.T) {
	elsewhere := backendtest.Serve(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("a host that only the card names was called")
	}))
	for _, c := range []struct{ configured, cardAt, named, want string }{
		{"", cardPath, elsewhere + "/rpc", "/rpc"},
		{"", cardPath, "localhost:1/rpc", "/rpc"},
		{"", cardPath, "", "/"},
		{"", "/.well-known/agent.json", "/rpc", "/rpc"},
		{"/team", "/team" + cardPath, "/rpc", "/team/rpc"},
		{"/team/", "/team" + cardPath, elsewhere + "/rpc", "/team/rpc"},
		{"/team", "/team" + cardPath, elsewhere + "/", "/team/"},
		{"/team", "/team" + cardPath, elsewhere, "/team"},
		{"/team", "/team" + cardPath, "/team/rpc", "/team/rpc"},
		{"/team", "/team" + cardPath, "/teamwork", "/team/teamwork"},
		{"/gate/team", "/gate/team" + cardPath, "/team/rpc", "/gate/team/rpc"},
		{"/team", "/team" + cardPath, "/outside", "/outside"},
		{"/team" + cardPath, "/team" + cardPath, "/rpc", "/team/rpc"},
		{"/cards/team.json", "/cards/team.json", "/rpc", "/rpc"},
		{"?key=a%2Fb", cardPath, "/rpc?key=other&v=1", "/rpc?key=a%2Fb&v=1"},
	} {
		mux := http.NewServeMux()
		mux.Handle("GET "+c.cardAt, backendtest.Reply(200, `{"supportedInterfaces":[{"url":"`+c.named+`"}]}`))
		mux.Handle("GET /", http.NotFoundHandler())
		mux.Handle("POST /team/outside", http.NotFoundHandler())
		mux.HandleFunc("POST /", tellRequest)
		runner := backendtest.Open(t, a2aagent.AgentAt(backendtest.Serve(t, mux)+c.configured))
		assert.Equal(t, c.want+" SendMessage", backendtest.Text(t, runner, `{}`), "%+v", c)
	}
}

func TestTheCardChoosesVersionAndBinding(t *testing.T) {
	for _, c := range []struct{ card, want string }{
		{`{"url":"/a"}`, "/a message/send"},
		{`{"name":"no url"}`, "/ message/send"},
		{`{"url":"/a","protocolVersion":"0.2.5","capabilities":{"streaming":true}}`, "/a message/stream"},
		{`{"url":"/a","protocolVersion":"1.0","capabilities":null,"defaultInputModes":null}`, "/a message/send"},
		{`{"url":"/a","preferredTransport":"HTTP+JSON"}`, "/a/v1/message:send "},
		{`{"url":"g","preferredTransport":"GRPC","additionalInterfaces":[{"url":"/b"}]}`, "/b message/send"},
		{`{"supportedInterfaces":[{"url":"/old","protocolVersion":"0.3"},{"url":"/new"}]}`, "/new SendMessage"},
		{
			`{"supportedInterfaces":[{"url":"/a","protocolBinding":"HTTP+JSON","tenant":"t 1"}]}`,
			"/a/t%201/message:send ",
		},
		{
			`{"url":"/old","supportedInterfaces":[{"url":"g","protocolBinding":"GRPC"}],"skills":"any"}`,
			"/old message/send",
		},
	} {
		mux := http.NewServeMux()
		mux.Handle("GET /", backendtest.Reply(200, c.card))
		mux.HandleFunc("POST /", tellRequest)
		runner := backendtest.Open(t, a2aagent.AgentAt(backendtest.Serve(t, mux)))
		assert.Equal(t, c.want, backendtest.Text(t, runner, `{}`), c.card)
	}
}

func TestAFaultOfTheCardIsReportedAsItself(t *testing.T) {
	t.Parallel()
	for words, card := range map[string]http.Handler{
		"it lists GRPC 0.3":                  backendtest.Reply(200, `{"url":"g","preferredTransport":"GRPC"}`),
		`it begins "<h1>Sign in"`:            backendtest.Reply(200, `<h1>Sign in`),
		"check run.a2a":                      http.NotFoundHandler(),
		"run.headers): the key has expired":  backendtest.Reply(401, "the key has expired"),
		"Internal Server Error: no MODEL_ID": backendtest.Reply(500, "no MODEL_ID"),
		"malformed HTTP": http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			connection, _, _ := http.NewResponseController(w).Hijack()
			defer connection.Close()
			fmt.Fprint(connection, "SSH-2.0-OpenSSH\r\n")
		}),
	} {
		runner := backendtest.Open(t, a2aagent.AgentAt(backendtest.Serve(t, card)))
		answer := backendtest.Fails(t, runner, `{}`, protocol.CodeAgentError, words)
		assert.Equal(t, &protocol.Tokens{}, answer.Tokens, words)
	}
}

func TestAPortForwarderWithoutItsServerIsWaitedFor(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	go func() {
		for {
			connection, err := listener.Accept()
			if err != nil {
				return
			}
			connection.Close()
		}
	}()
	url := "http://" + listener.Addr().String()
	for _, run := range []manifest.Run{a2aagent.AgentAt(url), {MCP: &manifest.MCPRun{URL: url, Tool: "echo"}}} {
		backendtest.NotStarted(t, backendtest.Open(t, run))
	}
}

func TestACardThatNeverComesIsReportedBeforeTheDeadline(t *testing.T) {
	t.Parallel()
	url := backendtest.Serve(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	answer, err := backendtest.Open(t, a2aagent.AgentAt(url)).Run(ctx, backendtest.AttemptOf(`{}`))
	require.NoError(t, err)
	assert.Contains(t, answer.Error.Message, "did not send its card")
}

func TestAPassingFaultOfTheCardFailsNoTask(t *testing.T) {
	var asked atomic.Int32
	mux := http.NewServeMux()
	mux.HandleFunc("POST /", tellRequest)
	mux.HandleFunc("GET /", func(w http.ResponseWriter, _ *http.Request) {
		switch asked.Add(1) {
		case 1:
			w.WriteHeader(http.StatusBadGateway)
		case 2:
			w.WriteHeader(http.StatusInternalServerError)
		default:
			fmt.Fprint(w, `{"url":"/"}`)
		}
	})
	runner := backendtest.Open(t, a2aagent.AgentAt(backendtest.Serve(t, mux)))
	backendtest.NotStarted(t, runner)
	assert.Equal(t, "/ message/send", backendtest.Text(t, runner, `{}`))
}

func TestTheInputModesOfTheSkillChooseThePart(t *testing.T) {
	mux := http.NewServeMux()
	mux.Handle("GET /", backendtest.Reply(200, `{"url":"/","defaultInputModes":["text"],`+
		`"skills":[{"id":"plan"},{"id":"book","inputModes":["application/json"]}]}`))
	mux.HandleFunc("POST /", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, `{"result":{"message":{"parts":[{"data":%s}]}}}`, body)
	})
	url := backendtest.Serve(t, mux)
	for skill, kind := range map[string]string{"book": "data", "plan": "text", "gone": "text", "": "text"} {
		run := a2aagent.AgentAt(url)
		run.A2A.Skill = skill
		assert.Contains(t, backendtest.Data(t, backendtest.Open(t, run), `{"a":1}`), `"kind":"`+kind+`"`, skill)
	}
}

func TestDescribe(t *testing.T) {
	for card, want := range map[string][]backend.Offer{
		`{"name":"Planner","description":"Plans."}`: {{Name: "Planner", Description: "Plans.", TakesText: true}},
		`{"url":"/","defaultInputModes":["text"],"skills":[{"id":"plan","name":"Plan a trip"},` +
			`{"id":"book","description":"Books.","inputModes":["application/json"]}]}`: {
			{Name: "plan", Description: "Plan a trip", TakesText: true},
			{Name: "book", Description: "Books.", TakesData: true},
		},
	} {
		mux := http.NewServeMux()
		mux.Handle("GET "+cardPath, backendtest.Reply(200, card))
		runner := backendtest.Open(t, a2aagent.AgentAt(backendtest.Serve(t, mux)))
		offers, err := runner.(backend.Describer).Describe(t.Context())
		require.NoError(t, err)
		assert.Equal(t, want, offers)
	}
}
