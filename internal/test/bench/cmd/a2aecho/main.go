// A2aecho is an echo agent on a2a-go's JSON-RPC handler, with its defaults: tasks are kept in memory.
package main

import (
	"context"
	"flag"
	"iter"
	"net/http"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"

	"imdp/internal/test/bench/plain"
)

// asTask makes the fewest events by which a task can deliver a result.
func asTask(_ context.Context, call *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		_ = yield(a2a.NewSubmittedTask(call, call.Message), nil) &&
			yield(a2a.NewArtifactEvent(call, call.Message.Parts...), nil) &&
			yield(a2a.NewStatusUpdateEvent(call, a2a.TaskStateCompleted, nil), nil)
	}
}

// asMessage answers with no task, so there is nothing to fetch, follow or cancel.
func asMessage(_ context.Context, call *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		yield(a2a.NewMessage(a2a.MessageRoleAgent, call.Message.Parts...), nil)
	}
}

func main() {
	flag.Parse()
	http.Handle("/task", a2asrv.NewJSONRPCHandler(a2asrv.NewHandler(a2asrv.AgentExecutorFunc(asTask))))
	http.Handle("/message", a2asrv.NewJSONRPCHandler(a2asrv.NewHandler(a2asrv.AgentExecutorFunc(asMessage))))
	http.Handle(a2asrv.WellKnownAgentCardPath, a2asrv.NewStaticAgentCardHandler(&a2a.AgentCard{
		Name:              "echo",
		Capabilities:      a2a.AgentCapabilities{Streaming: true},
		DefaultInputModes: []string{"application/json", "text/plain"},
		SupportedInterfaces: []*a2a.AgentInterface{
			a2a.NewAgentInterface("http://"+plain.Address()+"/task", a2a.TransportProtocolJSONRPC),
		},
	}))
	plain.Serve()
}
