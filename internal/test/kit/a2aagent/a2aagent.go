// Package a2aagent is an A2A agent, written with the official SDK, for tests to call.
package a2aagent

import (
	"context"
	"iter"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"

	"imdp/internal/capability/manifest"
	"imdp/internal/test/kit/backendtest"
)

// Executor is an agent that knows nothing of IMDP. It leaves a file in dir when it is cancelled.
type Executor struct {
	Dir   string
	Runs  atomic.Int32
	Named chan struct{}
}

func (e *Executor) Execute(ctx context.Context, call *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		e.Runs.Add(1)
		part, order := call.Message.Parts[0], ""
		if fields, ok := part.Data().(map[string]any); ok {
			order, _ = fields["input"].(string)
		}
		say := func(state a2a.TaskState, text string) {
			yield(
				a2a.NewStatusUpdateEvent(
					call,
					state,
					a2a.NewMessageForTask(a2a.MessageRoleAgent, call, a2a.NewTextPart(text)),
				),
				nil,
			)
		}
		if order == "message" {
			yield(a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart("no task needed")), nil)
			return
		}
		if e.Named != nil {
			<-e.Named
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
			yield(
				a2a.NewArtifactEvent(
					call,
					a2a.NewTextPart("here it is"),
					a2a.NewDataPart(map[string]any{"n": int64(9007199254740993)}),
				),
				nil,
			)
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
				yield(a2a.NewArtifactEvent(call, a2a.NewTextPart(strings.Repeat("x", backendtest.MaxAnswer/2))), nil)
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

func (e *Executor) Cancel(_ context.Context, call *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		yield(
			a2a.NewStatusUpdateEvent(call, a2a.TaskStateCanceled, nil),
			os.WriteFile(filepath.Join(e.Dir, "cancelled"), []byte("yes"), 0o600),
		)
	}
}

type AgentKind struct {
	binding a2a.TransportProtocol
	streams bool
}

var (
	AgentKinds = map[string]AgentKind{
		"jsonrpc": {a2a.TransportProtocolJSONRPC, true}, "jsonrpc-polled": {a2a.TransportProtocolJSONRPC, false},
		"rest": {a2a.TransportProtocolHTTPJSON, true}, "rest-polled": {a2a.TransportProtocolHTTPJSON, false},
	}
	DataAndText = []string{"application/json", "text/plain"}
)

// handler serves the agent. Its card names a port where nothing listens, as cards behind a proxy do.
func (e *Executor) Handler(kind AgentKind, modes ...string) http.Handler {
	requests, mux := a2asrv.NewHandler(e, a2asrv.WithLogger(slog.New(slog.DiscardHandler))), http.NewServeMux()
	mux.Handle(a2asrv.WellKnownAgentCardPath, a2asrv.NewStaticAgentCardHandler(&a2a.AgentCard{
		Name: "agent", DefaultInputModes: modes, Capabilities: a2a.AgentCapabilities{Streaming: kind.streams},
		SupportedInterfaces: []*a2a.AgentInterface{
			a2a.NewAgentInterface(
				"127.0.0.1:1",
				a2a.TransportProtocolGRPC,
			),
			a2a.NewAgentInterface("http://127.0.0.1:1/api", kind.binding),
		},
	}))
	mux.Handle("/api", a2asrv.NewJSONRPCHandler(requests))
	mux.Handle("/api/", http.StripPrefix("/api", a2asrv.NewRESTHandler(requests)))
	return mux
}

func AgentAt(url string) manifest.Run { return manifest.Run{A2A: &manifest.A2ARun{URL: url}} }
