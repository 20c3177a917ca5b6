// Package a2aagent is an A2A agent for tests to call. It is written with the official SDK, and knows nothing of IMDP.
package a2aagent

import (
	"context"
	"iter"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"

	"imdp/internal/capability/manifest"
	"imdp/internal/test/kit/backendtest"
)

// Executor is the agent. A data part {"input": ORDER} tells it what to do, and it echoes any other part.
type Executor struct {
	// Dir is where it writes the file "cancelled" when a task is cancelled.
	Dir string
	// Runs counts the messages that it has received.
	Runs atomic.Int32
	// Named, unless it is nil, delays the naming of each task until it is closed.
	Named chan struct{}
	// Proceed, when it is closed, lets the tasks with the order "slow" complete.
	Proceed chan struct{}

	mu       sync.Mutex
	contexts []string
}

// Execute implements a2asrv.AgentExecutor.
func (e *Executor) Execute(ctx context.Context, call *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		e.Runs.Add(1)
		if call.StoredTask != nil {
			for _, event := range takeAnswer(call) {
				yield(event, nil)
			}
			return
		}
		fields, _ := call.Message.Parts[0].Data().(map[string]any)
		order, _ := fields["input"].(string)
		if order == "message" {
			yield(a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart("no task needed")), nil)
			return
		}
		if e.Named != nil {
			<-e.Named
		}
		yield(a2a.NewSubmittedTask(call, call.Message), nil)
		if strings.HasPrefix(order, "TASK_STATE_") {
			yield(statusUpdate(call, a2a.TaskState(order), "for a reason"), nil)
			return
		}
		if order == "ask" {
			yield(statusUpdate(call, a2a.TaskStateInputRequired, Question), nil)
			return
		}
		if order == "slow" {
			yield(statusUpdate(call, a2a.TaskStateWorking, "halfway"), nil)
			select {
			case <-e.Proceed:
			case <-ctx.Done():
				return
			}
		}
		for _, event := range e.output(call, order) {
			yield(event, nil)
		}
		yield(a2a.NewStatusUpdateEvent(call, a2a.TaskStateCompleted, nil), nil)
	}
}

func statusUpdate(call *a2asrv.ExecutorContext, state a2a.TaskState, text string) a2a.Event {
	message := a2a.NewMessageForTask(a2a.MessageRoleAgent, call, a2a.NewTextPart(text))
	return a2a.NewStatusUpdateEvent(call, state, message)
}

// output returns the events by which the agent delivers the result of an order.
func (e *Executor) output(call *a2asrv.ExecutorContext, order string) []a2a.Event {
	text := a2a.NewTextPart
	artifact := func(parts ...*a2a.Part) *a2a.TaskArtifactUpdateEvent { return a2a.NewArtifactEvent(call, parts...) }
	switch order {
	case "nothing":
		return nil
	case "count":
		return []a2a.Event{artifact(a2a.NewDataPart(map[string]any{"tasks": e.countTasks(call)}))}
	case "in a status":
		return []a2a.Event{
			statusUpdate(call, a2a.TaskStateWorking, "thinking"), statusUpdate(call, a2a.TaskStateWorking, "42"),
		}
	case "chunks":
		first := artifact(text(`{"big":90071992`))
		return []a2a.Event{first, a2a.NewArtifactUpdateEvent(call, first.Artifact.ID, text(`54740993}`))}
	case "thought":
		thought := text("Six times seven is ")
		thought.Metadata = map[string]any{"adk_thought": true}
		return []a2a.Event{artifact(thought, text("42"))}
	case "caption":
		return []a2a.Event{artifact(text("here it is"), a2a.NewDataPart(map[string]any{"n": int64(9007199254740993)}))}
	case "two artifacts":
		return []a2a.Event{artifact(text("report")), artifact(a2a.NewDataPart(map[string]any{"n": 1}))}
	case "file":
		return []a2a.Event{artifact(text("see"), a2a.NewRawPart([]byte("abc")))}
	case "metadata":
		return []a2a.Event{artifact(a2a.NewDataPart(call.Metadata["imdp/task"]))}
	case "flood":
		half := strings.Repeat("x", backendtest.MaxAnswer/2)
		return []a2a.Event{artifact(text(half)), artifact(text(half)), artifact(text(half))}
	}
	return []a2a.Event{artifact(call.Message.Parts[0])}
}

// Cancel implements a2asrv.AgentExecutor.
func (e *Executor) Cancel(_ context.Context, call *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		err := os.WriteFile(filepath.Join(e.Dir, "cancelled"), []byte("yes"), 0o600)
		yield(a2a.NewStatusUpdateEvent(call, a2a.TaskStateCanceled, nil), err)
	}
}

// AgentKind is a way to serve an agent.
type AgentKind struct {
	Binding a2a.TransportProtocol
	Streams bool
}

var (
	// AgentKinds are both bindings, each with and without streaming.
	AgentKinds = map[string]AgentKind{
		"jsonrpc":        {a2a.TransportProtocolJSONRPC, true},
		"jsonrpc-polled": {a2a.TransportProtocolJSONRPC, false},
		"rest":           {a2a.TransportProtocolHTTPJSON, true},
		"rest-polled":    {a2a.TransportProtocolHTTPJSON, false},
	}
	// DataAndText are the input modes of an agent that takes both.
	DataAndText = []string{"application/json", "text/plain"}
)

// Requests returns the SDK's handler for the agent, which any binding can serve.
func (e *Executor) Requests() a2asrv.RequestHandler {
	return a2asrv.NewHandler(e, a2asrv.WithLogger(slog.New(slog.DiscardHandler)))
}

// Handler serves the agent as A2A 1.0. Its card names a port where nothing listens, as cards behind a proxy do.
func (e *Executor) Handler(kind AgentKind, modes ...string) http.Handler {
	card := &a2a.AgentCard{
		Name:              "agent",
		DefaultInputModes: modes,
		Capabilities:      a2a.AgentCapabilities{Streaming: kind.Streams},
		SupportedInterfaces: []*a2a.AgentInterface{
			a2a.NewAgentInterface("127.0.0.1:1", a2a.TransportProtocolGRPC),
			a2a.NewAgentInterface("http://127.0.0.1:1/api", kind.Binding),
		},
	}
	requests := e.Requests()
	mux := http.NewServeMux()
	mux.Handle(a2asrv.WellKnownAgentCardPath, a2asrv.NewStaticAgentCardHandler(card))
	mux.Handle("/api", a2asrv.NewJSONRPCHandler(requests))
	mux.Handle("/api/", http.StripPrefix("/api", a2asrv.NewRESTHandler(requests)))
	return mux
}

// AgentAt returns the `run` of an agent at the given URL.
func AgentAt(url string) manifest.Run { return manifest.Run{A2A: &manifest.A2ARun{URL: url}} }
