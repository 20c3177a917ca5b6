package interop

import (
	"context"
	"iter"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"

	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/pagetest"
	"imdp/internal/test/kit/project"
)

// The guide starts in an empty folder. Its agents are an mcp-go server, an a2a-go agent and a Python program.
func TestTheWholeGuideHolds(t *testing.T) {
	page := strings.NewReplacer(
		"http://127.0.0.1:9001/mcp", serveMCPGo(t),
		"http://127.0.0.1:9002", serveGreeter(t),
	).Replace(filetest.Read(t, project.Path("docs/guides/quickstart.md")))
	pagetest.Follow(t, meshtest.Binary(t), page)
}

// serveGreeter serves an ordinary a2a-go agent with one skill, and returns its URL.
func serveGreeter(t *testing.T) string {
	routes := http.NewServeMux()
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	routes.Handle("/rpc", a2asrv.NewJSONRPCHandler(a2asrv.NewHandler(greeter{})))
	routes.Handle(a2asrv.WellKnownAgentCardPath, a2asrv.NewStaticAgentCardHandler(&a2a.AgentCard{
		Name: "Greeter",
		SupportedInterfaces: []*a2a.AgentInterface{
			a2a.NewAgentInterface(server.URL+"/rpc", a2a.TransportProtocolJSONRPC),
		},
		DefaultInputModes:  []string{"text/plain"},
		DefaultOutputModes: []string{"text/plain"},
		Skills:             []a2a.AgentSkill{{ID: "greet", Name: "Greet", Description: "Greets someone by name."}},
	}))
	return server.URL
}

type greeter struct{}

func (greeter) Execute(_ context.Context, call *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		greeting := "Hello, " + call.Message.Parts[0].Text() + "."
		yield(a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart(greeting)), nil)
	}
}

func (greeter) Cancel(context.Context, *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(func(a2a.Event, error) bool) {}
}
