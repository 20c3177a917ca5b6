package interop

import (
	"net/http"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2acompat/a2av0"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/stretchr/testify/assert"

	"imdp/internal/test/kit/a2aagent"
	"imdp/internal/test/kit/backendtest"
	"imdp/internal/test/kit/meshtest"
)

// serveVersion03 serves the executor through a2a-go's handlers for A2A 0.3, and through nothing else.
func serveVersion03(executor *a2aagent.Executor, kind a2aagent.AgentKind) http.Handler {
	card := a2av0.NewStaticAgentCardProducer(&a2a.AgentCard{
		Name:              "agent",
		DefaultInputModes: a2aagent.DataAndText,
		Capabilities:      a2a.AgentCapabilities{Streaming: kind.Streams},
		SupportedInterfaces: []*a2a.AgentInterface{
			{URL: "http://127.0.0.1:1/api", ProtocolBinding: kind.Binding, ProtocolVersion: a2av0.Version},
		},
	})
	requests := executor.Requests()
	mux := http.NewServeMux()
	mux.Handle(a2asrv.WellKnownAgentCardPath, a2asrv.NewAgentCardHandler(card))
	mux.Handle("/api", a2av0.NewJSONRPCHandler(requests))
	mux.Handle("/api/", http.StripPrefix("/api", a2av0.NewRESTHandler(requests)))
	return mux
}

func TestA2AAgentsOfVersion03(t *testing.T) {
	for name, kind := range a2aagent.AgentKinds {
		t.Run(name, func(t *testing.T) {
			a2aagent.CheckContract(t, func(executor *a2aagent.Executor) http.Handler {
				return serveVersion03(executor, kind)
			})
		})
	}
}

func TestAnA2AAgentOfVersion03ServesAMesh(t *testing.T) {
	url := backendtest.Serve(t, serveVersion03(&a2aagent.Executor{}, a2aagent.AgentKinds["jsonrpc"]))
	a := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{{ID: "a"}, {ID: "b", Capabilities: `
  - capability_id: echo
    input_context_types: [{context_type: input}]
    output_context_type: {context_type: output}
    run: {a2a: "` + url + `"}
`}}}).Node("a")
	d := a.AskAndAwait("echo", `1`)
	assert.JSONEq(t, `{"input":1}`, meshtest.RequireData(t, d))
}
