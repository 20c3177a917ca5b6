package a2a_test

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"net/http"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

func TestMain(m *testing.M) { meshtest.Main(m) }

type bearer struct{ *localclient.Client }

func (b bearer) RoundTrip(request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context())
	request.Header.Set("Authorization", "Bearer "+b.Token)
	return b.Transport.RoundTrip(request)
}

// bindings make the official client use one binding, and no other.
var bindings = map[string]func(*http.Client) a2aclient.FactoryOption{
	"JSON-RPC":  a2aclient.WithJSONRPCTransport,
	"HTTP+JSON": a2aclient.WithRESTTransport,
}

// client is the official client of one agent.
type client struct {
	*a2aclient.Client
	t    *testing.T
	card *a2a.AgentCard
}

// connect finds an agent, which is written as app/capability, by its card.
func connect(t *testing.T, as *localclient.Client, agent, binding string) *client {
	t.Helper()
	transport := &http.Client{Transport: bearer{as}}
	card, err := agentcard.NewResolver(transport).Resolve(t.Context(), as.URL+"/a2a/"+agent)
	require.NoError(t, err)
	official, err := a2aclient.NewFromCard(t.Context(), card,
		a2aclient.WithDefaultsDisabled(), bindings[binding](transport))
	require.NoError(t, err)
	return &client{Client: official, t: t, card: card}
}

func data(value string) *a2a.Part { return a2a.NewDataPart(json.RawMessage(value)) }

func message(parts ...*a2a.Part) *a2a.SendMessageRequest {
	return &a2a.SendMessageRequest{Message: a2a.NewMessage(a2a.MessageRoleUser, parts...)}
}

func answerTo(task *a2a.Task, parts ...*a2a.Part) *a2a.SendMessageRequest {
	return &a2a.SendMessageRequest{Message: a2a.NewMessageForTask(a2a.MessageRoleUser, task, parts...)}
}

func inContext(id string, parts ...*a2a.Part) *a2a.SendMessageRequest {
	request := message(parts...)
	request.Message.ContextID = id
	return request
}

// send requires that the message gives a task in the wanted state.
func (c *client) send(request *a2a.SendMessageRequest, want a2a.TaskState) *a2a.Task {
	c.t.Helper()
	result, err := c.SendMessage(c.t.Context(), request)
	require.NoError(c.t, err)
	task := result.(*a2a.Task)
	require.Equal(c.t, want, task.Status.State, said(task.Status))
	return task
}

// begin sends a message without waiting.
func (c *client) begin(request *a2a.SendMessageRequest) *a2a.Task {
	c.t.Helper()
	request.Config = &a2a.SendMessageConfig{ReturnImmediately: true}
	result, err := c.SendMessage(c.t.Context(), request)
	require.NoError(c.t, err)
	return result.(*a2a.Task)
}

// refuses requires that the message gets the wanted error, and returns its details as JSON.
func (c *client) refuses(request *a2a.SendMessageRequest, want error, words string) string {
	c.t.Helper()
	_, err := c.SendMessage(c.t.Context(), request)
	require.ErrorIs(c.t, err, want)
	require.ErrorContains(c.t, err, words)
	var refusal *a2a.Error
	require.ErrorAs(c.t, err, &refusal)
	return encoded(c.t, refusal.TypedDetails)
}

func (c *client) get(id a2a.TaskID) *a2a.Task {
	c.t.Helper()
	task, err := c.GetTask(c.t.Context(), &a2a.GetTaskRequest{ID: id})
	require.NoError(c.t, err)
	return task
}

func (c *client) list(request a2a.ListTasksRequest) (ids []a2a.TaskID, page *a2a.ListTasksResponse) {
	c.t.Helper()
	page, err := c.ListTasks(c.t.Context(), &request)
	require.NoError(c.t, err)
	for _, task := range page.Tasks {
		ids = append(ids, task.ID)
	}
	return ids, page
}

// events is a stream that a test reads event by event.
type events struct {
	t    *testing.T
	pull func() (a2a.Event, error, bool)
}

func read(t *testing.T, stream iter.Seq2[a2a.Event, error]) events {
	pull, stop := iter.Pull2(stream)
	t.Cleanup(stop)
	return events{t: t, pull: pull}
}

// next skips the events before one of type T.
func next[T a2a.Event](e events) T {
	e.t.Helper()
	for {
		event, err, more := e.pull()
		require.True(e.t, more, "the stream has ended")
		require.NoError(e.t, err)
		if wanted, is := event.(T); is {
			return wanted
		}
	}
}

// until skips the events before a status with the given state and words.
func (e events) until(state a2a.TaskState, words string) {
	e.t.Helper()
	for {
		status := next[*a2a.TaskStatusUpdateEvent](e).Status
		if status.State == state && (words == "" || said(status) == words) {
			return
		}
	}
}

func (e events) requireEnd() {
	e.t.Helper()
	event, err, more := e.pull()
	require.False(e.t, more, "there is more: %v, %v", event, err)
}

func said(status a2a.TaskStatus) string {
	if status.Message == nil {
		return ""
	}
	return status.Message.Parts[0].Text()
}

// encoded returns what the client has decoded as JSON again.
func encoded(t *testing.T, value any) string {
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return string(text)
}

func resultOf(t *testing.T, task *a2a.Task) string {
	t.Helper()
	require.Len(t, task.Artifacts, 1)
	part := task.Artifacts[0].Parts[0]
	return cmp.Or(part.Text(), encoded(t, part.Data()))
}

func talkerApp() meshtest.App {
	c := meshtest.Offering("c", "talk", "interview", "questionnaire")
	c.Agent = meshtest.Agent(func(_ context.Context, task *agentapi.Task) *agentapi.Answer { return talker(task) })
	return c
}

// talker is an agent that answers by its `input`. For "ask" it asks for an account, and gives the answer as its result.
// For anything else it gives the number of such turns in the conversation.
func talker(task *agentapi.Task) *agentapi.Answer {
	const schema = `{"type":"object","properties":{"account":{"type":"integer"}},"required":["account"]}`
	if answer := task.Answer(); answer != nil && string(answer) != `{"account":0}` {
		return &agentapi.Answer{Data: answer}
	} else if answer != nil || string(task.Context) == `{"input":"ask"}` {
		return agentapi.Ask(protocol.Question{Message: "Which account?", Schema: protocol.Raw(schema)}, nil)
	}
	if string(task.Context) == `{"input":"ask at length"}` {
		long := `{"description":"` + strings.Repeat("x", 63<<10) + `",` + schema[1:]
		return agentapi.Ask(protocol.Question{Message: "Which account?", Schema: protocol.Raw(long)}, nil)
	}
	var turns int
	_ = protocol.Unmarshal(task.State, &turns)
	count := protocol.Marshal(turns + 1)
	return &agentapi.Answer{Data: count, State: count}
}
