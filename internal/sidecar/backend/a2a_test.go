package backend_test

import (
	"bytes"
	"context"
	stdjson "encoding/json"
	"iter"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/ports"
)

// executor is an agent that knows nothing of IMDP. It leaves a file in dir when it is cancelled.
type executor struct {
	dir   string
	runs  atomic.Int32
	named chan struct{}
}

func (e *executor) Execute(ctx context.Context, call *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		e.runs.Add(1)
		part, order := call.Message.Parts[0], ""
		if fields, ok := part.Data().(map[string]any); ok {
			order, _ = fields["input"].(string)
		}
		say := func(state a2a.TaskState, text string) {
			yield(a2a.NewStatusUpdateEvent(call, state, a2a.NewMessageForTask(a2a.MessageRoleAgent, call, a2a.NewTextPart(text))), nil)
		}
		if order == "message" {
			yield(a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart("no task needed")), nil)
			return
		}
		if e.named != nil {
			<-e.named
		}
		yield(a2a.NewSubmittedTask(call, call.Message), nil)
		switch order {
		case "slow":
			say(a2a.TaskStateWorking, "halfway")
			<-ctx.Done()
			return
		case "chunks":
			first := a2a.NewArtifactEvent(call, a2a.NewTextPart(`{"big":90071992`))
			yield(first, nil)
			yield(a2a.NewArtifactUpdateEvent(call, first.Artifact.ID, a2a.NewTextPart(`54740993}`)), nil)
		case "exact":
			yield(a2a.NewArtifactEvent(call, a2a.NewTextPart("here it is"), a2a.NewDataPart(map[string]any{"n": int64(9007199254740993)})), nil)
		case "nothing":
		case "two artifacts":
			yield(a2a.NewArtifactEvent(call, a2a.NewTextPart("report")), nil)
			yield(a2a.NewArtifactEvent(call, a2a.NewDataPart(map[string]any{"n": 1})), nil)
		case "two texts":
			a, b := a2a.NewTextPart("12"), a2a.NewTextPart("34")
			a.Filename, b.Filename = "a.txt", "b.txt"
			yield(a2a.NewArtifactEvent(call, a, b, a2a.NewTextPart("5")), nil)
		case "files":
			yield(a2a.NewArtifactEvent(call, a2a.NewTextPart("see"), a2a.NewRawPart([]byte("abc"))), nil)
		case "metadata":
			yield(a2a.NewArtifactEvent(call, a2a.NewDataPart(call.Metadata["imdp/task"])), nil)
		case "flood":
			for range 8 {
				yield(a2a.NewArtifactEvent(call, a2a.NewTextPart(strings.Repeat("x", maxAnswer/2))), nil)
			}
		case "":
			yield(a2a.NewArtifactEvent(call, part), nil)
		default:
			say(a2a.TaskState(order), "for a reason")
			return
		}
		yield(a2a.NewStatusUpdateEvent(call, a2a.TaskStateCompleted, nil), nil)
	}
}

func (e *executor) Cancel(_ context.Context, call *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		yield(a2a.NewStatusUpdateEvent(call, a2a.TaskStateCanceled, nil), os.WriteFile(filepath.Join(e.dir, "cancelled"), []byte("yes"), 0o600))
	}
}

type agentKind struct {
	binding a2a.TransportProtocol
	streams bool
}

var (
	agentKinds = map[string]agentKind{
		"jsonrpc": {a2a.TransportProtocolJSONRPC, true}, "jsonrpc-polled": {a2a.TransportProtocolJSONRPC, false},
		"rest": {a2a.TransportProtocolHTTPJSON, true}, "rest-polled": {a2a.TransportProtocolHTTPJSON, false},
	}
	dataAndText = []string{"application/json", "text/plain"}
)

// handler serves the agent. Its card names a port where nothing listens, as cards behind a proxy do.
func (e *executor) handler(kind agentKind, modes ...string) http.Handler {
	requests, mux := a2asrv.NewHandler(e, a2asrv.WithLogger(slog.New(slog.DiscardHandler))), http.NewServeMux()
	mux.Handle(a2asrv.WellKnownAgentCardPath, a2asrv.NewStaticAgentCardHandler(&a2a.AgentCard{
		Name: "agent", DefaultInputModes: modes, Capabilities: a2a.AgentCapabilities{Streaming: kind.streams},
		SupportedInterfaces: []*a2a.AgentInterface{
			a2a.NewAgentInterface("127.0.0.1:1", a2a.TransportProtocolGRPC), a2a.NewAgentInterface("http://127.0.0.1:1/api", kind.binding),
		},
	}))
	mux.Handle("/api", a2asrv.NewJSONRPCHandler(requests))
	mux.Handle("/api/", http.StripPrefix("/api", a2asrv.NewRESTHandler(requests)))
	return mux
}

func agentAt(url string) manifest.Run { return manifest.Run{A2A: &manifest.A2ARun{URL: url}} }

func order(what string) string { return `{"input":"` + what + `"}` }

func TestA2AStatesAndResults(t *testing.T) {
	for name, kind := range agentKinds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := &executor{dir: t.TempDir()}
			backend := open(t, agentAt(serve(t, e.handler(kind, dataAndText...))))
			assert.Equal(t, `{"n":[0.5,1e+21,9007199254740992]}`, data(t, backend, `{"n":[0.5,1e+21,9007199254740992]}`))
			assert.Equal(t, awkward, text(t, backend, awkward))
			assert.Equal(t, `[{"text":"here it is"},{"data":{"n":9007199254740993}}]`, data(t, backend, order("exact")))
			assert.Equal(t, `{"big":9007199254740993}`, text(t, backend, order("chunks")))
			assert.Equal(t, `[{"text":"report"},{"data":{"n":1}}]`, data(t, backend, order("two artifacts")))
			assert.Equal(t, `[{"text":"12","filename":"a.txt"},{"text":"345","filename":"b.txt"}]`, data(t, backend, order("two texts")))
			fails(t, backend, order("nothing"), protocol.CodeResultInvalid, "no data")
			assert.Equal(t, `"no task needed"`, data(t, backend, order("message")))
			assert.Equal(t, `[{"text":"see"},{"raw":"YWJj"}]`, data(t, backend, order("files")))
			assert.Contains(t, data(t, backend, order("metadata")), `"token":"task-token"`)

			fails(t, backend, order("TASK_STATE_FAILED"), protocol.CodeAgentError, "for a reason")
			fails(t, backend, order("TASK_STATE_CANCELED"), protocol.CodeCancelled, "for a reason")
			assert.Equal(t, protocol.StatusRejected, fails(t, backend, order("TASK_STATE_REJECTED"), protocol.CodeAgentError, "for a reason").Status)
			assert.NoFileExists(t, filepath.Join(e.dir, "cancelled"))
			fails(t, backend, order("TASK_STATE_INPUT_REQUIRED"), "INPUT_REQUIRED", "for a reason")
			awaitFile(t, filepath.Join(e.dir, "cancelled"))
			fails(t, backend, order("TASK_STATE_AUTH_REQUIRED"), "AUTH_REQUIRED", "for a reason")
			fails(t, backend, order("flood"), protocol.CodeResultInvalid, "limits.max_body")
		})
	}
}

func TestA2ARefusesWhatADataPartWouldChange(t *testing.T) {
	e := &executor{}
	backend := open(t, agentAt(serve(t, e.handler(agentKinds["jsonrpc"], "application/json"))))
	for _, value := range []string{`9007199254740993`, `1.10`, `1e999`, `"\ud800"`} {
		answer := fails(t, backend, `{"input":{"list":[1,`+value+`]}}`, protocol.CodeContextInvalid, "context/input/list/1 is")
		assert.NotContains(t, answer.Error.Message, value)
	}
	assert.Zero(t, e.runs.Load())
}

func TestA2ATextAgentGetsJSONAsText(t *testing.T) {
	backend := open(t, agentAt(serve(t, (&executor{}).handler(agentKinds["jsonrpc"], "text/plain"))))
	assert.Equal(t, order("slow"), text(t, backend, order("slow")))
}

func TestA2ACancelBeforeTheTaskIsNamed(t *testing.T) {
	e := &executor{dir: t.TempDir(), named: make(chan struct{})}
	backend := open(t, agentAt(serve(t, e.handler(agentKinds["jsonrpc"], dataAndText...))))
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() {
		_, err := backend.Run(ctx, taskOf(order("slow")), func(agentapi.Progress) {})
		ended <- err
	}()
	meshtest.Eventually(t, "the agent has the message", func() bool { return e.runs.Load() == 1 })
	cancel()
	close(e.named)
	require.ErrorIs(t, <-ended, context.Canceled)
	awaitFile(t, filepath.Join(e.dir, "cancelled"))
}

// firstEventOnly passes on the first event of a stream, and drops the others.
type firstEventOnly struct {
	http.ResponseWriter
	done bool
}

func (w *firstEventOnly) Write(p []byte) (int, error) {
	if w.done {
		return len(p), nil
	}
	w.done = bytes.HasSuffix(p, []byte("\n\n"))
	return w.ResponseWriter.Write(p)
}

func (w *firstEventOnly) Flush() { w.ResponseWriter.(http.Flusher).Flush() }

func TestA2AStartsAtMostOnce(t *testing.T) {
	notStarted(t, open(t, agentAt("http://"+ports.Address(ports.Reserve(t, 1)))))

	var front switched
	backend, e := open(t, agentAt(serve(t, &front))), &executor{}
	agent := e.handler(agentKinds["rest"], dataAndText...)
	// route answers the card, the message and the polls.
	route := func(send, poll http.Handler) {
		mux := http.NewServeMux()
		mux.Handle(a2asrv.WellKnownAgentCardPath, agent)
		mux.Handle("/api/message:stream", send)
		mux.Handle("/api/tasks/", poll)
		front.set(mux)
	}
	cutShort := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { agent.ServeHTTP(&firstEventOnly{ResponseWriter: w}, r) })

	route(status(http.StatusTooManyRequests), agent)
	notStarted(t, backend)

	var polls atomic.Int32
	route(cutShort, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if polls.Add(1) < 3 {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		agent.ServeHTTP(w, r)
	}))
	assert.Equal(t, `{"n":1}`, data(t, backend, `{"n":1}`))
	assert.EqualValues(t, 1, e.runs.Load())

	route(cutShort, http.NotFoundHandler())
	interrupted(t, backend, `{}`)
	assert.EqualValues(t, 2, e.runs.Load())

	route(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }), agent)
	interrupted(t, backend, `{}`)
}

func TestA2ACardsThatCannotBeUsed(t *testing.T) {
	for card, why := range map[string]string{`{"url":"/","protocolVersion":"0.3.0"}`: "A2A 1.0", `[]`: "cannot be read"} {
		url := serve(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			_ = stdjson.NewEncoder(w).Encode(stdjson.RawMessage(card))
		}))
		fails(t, open(t, agentAt(url)), `{}`, protocol.CodeAgentError, why)
	}
	fails(t, open(t, agentAt(serve(t, http.NotFoundHandler()))), `{}`, protocol.CodeAgentError, "check run.a2a")
}
