package a2a_test

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/a2aagent"
	"imdp/internal/test/kit/backendtest"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/mcpagent"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/project"
)

const (
	policy = `
originators:
  - app_id: "*"
    may_delegate:
      - {id: plain, to: "*", capabilities: [echo, echo_form, work, talk, questionnaire, tool, agent], context_types: ["*"]}
      - {id: guarded, to: b, capabilities: [echo_guarded], context_types: ["*"], approval: {by: [finance]}}
      - {id: no-answers, to: c, capabilities: [interview], context_types: [input]}
`
	form = `  - capability_id: echo_form
    input_context_types: [{context_type: first}, {context_type: second}]
    output_context_type: {context_type: output}
    run: {http: "{{agent}}/echo_form"}
`
	foreign = `  - capability_id: tool
    input_context_types: [{context_type: input}]
    output_context_type: {context_type: output}
    run: {mcp: {url: "{{agent}}/mcp", tool: do, arguments: input}}
  - capability_id: agent
    input_context_types: [{context_type: input}]
    output_context_type: {context_type: output}
    run: {a2a: "{{agent}}"}
`
	big = "9007199254740993"
)

func startMesh(t *testing.T) *meshtest.Mesh {
	b := meshtest.Offering("b", "echo", "echo_guarded", "echo_forbidden", "work")
	b.Capabilities += form
	servers := http.NewServeMux()
	servers.Handle("/mcp", mcpagent.ToolHandler(t.TempDir(), mcp.StreamableHTTPOptions{Stateless: true}))
	executor := &a2aagent.Executor{Dir: t.TempDir()}
	servers.Handle("/", executor.Handler(a2aagent.AgentKinds["jsonrpc"], a2aagent.DataAndText...))
	return meshtest.Start(t, meshtest.Spec{
		Apps: []meshtest.App{
			{
				ID:     "a",
				Config: "limits: {max_body: 1MiB}",
			},
			b,
			talkerApp(),
			{ID: "d", Capabilities: foreign, Agent: servers},
		},
		Policy:   policy,
		Approver: true,
	})
}

func TestOfficialA2AClient(t *testing.T) {
	t.Parallel()
	m := startMesh(t)
	for binding := range bindings {
		for name, check := range map[string]func(*testing.T, *meshtest.Mesh, string){
			"results":                 checkResults,
			"refusals":                checkRefusals,
			"repeats":                 checkRepeats,
			"streams":                 checkStreams,
			"cancels":                 checkCancels,
			"approval":                checkApproval,
			"a task's token":          checkTaskToken,
			"questions":               checkQuestions,
			"a refused answer":        checkRefusedAnswer,
			"follow-ups":              checkFollowUps,
			"an MCP server that asks": checkMCPServerThatAsks,
			"an A2A agent":            checkA2AAgent,
		} {
			m.Run(t, binding+"/"+name, func(t *testing.T, m *meshtest.Mesh) { check(t, m, binding) })
		}
	}
	m.Run(t, "cards", checkCards)
	m.Run(t, "the wire", checkWire)
	m.Run(t, "the guide", checkGuide)
	m.Run(t, "a messageId from elsewhere", checkMessageIDElsewhere)
	m.Run(t, "a long conversation", checkLongConversation)
	m.Run(t, "the limit of output", checkOutputLimit)
	m.Run(t, "a shutdown", checkShutdown)
}

// checkShutdown restarts the sidecar of a.
func checkShutdown(t *testing.T, m *meshtest.Mesh) {
	work := connect(t, m.Client("a"), "b/work", "JSON-RPC")
	stream := read(t, work.SendStreamingMessage(t.Context(), message(data(`{"input":1}`))))
	task := next[*a2a.Task](stream)
	stream.until(a2a.TaskStateWorking, "")
	m.Node("a").Stop()
	_, err, _ := stream.pull()
	require.ErrorIs(t, err, a2a.ErrServerError)
	require.ErrorContains(t, err, "subscribe to it again")

	m.Node("a").Start()
	stream = read(t, work.SubscribeToTask(t.Context(), &a2a.SubscribeToTaskRequest{ID: task.ID}))
	next[*a2a.Task](stream)
	m.AwaitCall(protocol.ID(task.ID), 1).Succeed()
	stream.until(a2a.TaskStateCompleted, "")
}

func checkCards(t *testing.T, m *meshtest.Mesh) {
	a := m.Client("a")
	card := connect(t, a, "b/echo", "JSON-RPC").card
	assert.Equal(t, []string{"application/json", "text/plain"}, card.DefaultInputModes)
	assert.True(t, card.Capabilities.Streaming)
	assert.False(t, card.Capabilities.PushNotifications)
	assert.Contains(t, encoded(t, card.Capabilities.Extensions), `"context_type":"input"`)
	assert.Equal(t, card, connect(t, a, "b/echo/.well-known/agent-card.json", "JSON-RPC").card)
	assert.Equal(t, []string{"application/json"}, connect(t, a, "b/echo_form", "JSON-RPC").card.DefaultInputModes)

	unknown := m.AssertStatus(http.StatusNotFound, a, "GET /a2a/b/nothing", "")
	assert.Equal(t, unknown, m.AssertStatus(http.StatusNotFound, a, "GET /a2a/nobody/echo", ""))
	meshtest.Eventually(t, "the card of a forbidden capability is hidden", func() bool {
		return string(m.Send(a, "GET /a2a/b/echo_forbidden", "").Body) == unknown
	})
	stranger := m.Node("a").WithToken("wrong")
	for _, route := range []string{"GET /a2a/b/echo", "POST /a2a/b/echo", "GET /a2a/b/echo/tasks"} {
		m.AssertStatus(http.StatusUnauthorized, stranger, route, "")
	}
}

func checkResults(t *testing.T, m *meshtest.Mesh, binding string) {
	echo := connect(t, m.Client("a"), "b/echo", binding)
	task := echo.send(message(data(`{"input":1,"secret":2}`), a2a.NewTextPart("please")), a2a.TaskStateCompleted)
	assert.Equal(t, `{"input":1}`, resultOf(t, task))
	assert.Contains(t, encoded(t, task.Metadata), `"withheld":["/text parts","/secret"]`)
	assert.Equal(t, task, echo.get(task.ID))

	texts := message(a2a.NewTextPart("one"), a2a.NewTextPart("two"))
	assert.Equal(t, `{"input":"one\ntwo"}`, resultOf(t, echo.send(texts, a2a.TaskStateCompleted)))

	asJSON := a2a.NewTextPart(`{"input":` + big + `}`)
	asJSON.MediaType = "application/json"
	parts := echo.send(message(asJSON), a2a.TaskStateCompleted).Artifacts[0].Parts
	require.Len(t, parts, 2)
	assert.NotNil(t, parts[0].Data())
	assert.Equal(t, asJSON, parts[1])

	assert.Equal(t, `{"input":1e999}`, resultOf(t, echo.send(message(data(`{"input":1e999}`)), a2a.TaskStateCompleted)))
	onlyText := message(data(`{"input":1}`))
	onlyText.Config = &a2a.SendMessageConfig{AcceptedOutputModes: []string{"text/plain"}}
	assert.Equal(t, `{"input":1}`, echo.send(onlyText, a2a.TaskStateCompleted).Artifacts[0].Parts[0].Text())
}

func checkRefusals(t *testing.T, m *meshtest.Mesh, binding string) {
	echo, form := connect(t, m.Client("a"), "b/echo", binding), connect(t, m.Client("a"), "b/echo_form", binding)
	assert.Contains(t, said(echo.send(message(data(`{}`)), a2a.TaskStateRejected).Status), "CONTEXT_INVALID")
	echo.refuses(message(), a2a.ErrInvalidParams, "parts")
	echo.refuses(message(data(`[1]`)), a2a.ErrInvalidParams, "keyed by context type")
	echo.refuses(message(data(`{}`), data(`{}`)), a2a.ErrInvalidParams, "second data part")
	echo.refuses(message(data(`{"input":1,"input":2}`)), a2a.ErrInvalidParams, "duplicate key")
	echo.refuses(message(a2a.NewRawPart([]byte("x"))), a2a.ErrUnsupportedContentType, "no files")
	form.refuses(message(a2a.NewTextPart("hello")), a2a.ErrUnsupportedContentType, "first, second")

	done := echo.send(message(data(`{"input":1}`)), a2a.TaskStateCompleted)
	echo.refuses(answerTo(done, data(`1`)), a2a.ErrUnsupportedOperation, "asked no question")
	form.refuses(answerTo(done, data(`1`)), a2a.ErrTaskNotFound, "no task")
	_, err := echo.GetTask(t.Context(), &a2a.GetTaskRequest{ID: "no such id"})
	assert.ErrorIs(t, err, a2a.ErrTaskNotFound)
	_, err = echo.CancelTask(t.Context(), &a2a.CancelTaskRequest{ID: done.ID})
	assert.ErrorIs(t, err, a2a.ErrTaskNotCancelable)
	_, err, _ = read(t, echo.SubscribeToTask(t.Context(), &a2a.SubscribeToTaskRequest{ID: done.ID})).pull()
	assert.ErrorIs(t, err, a2a.ErrUnsupportedOperation)
	_, err = echo.GetTaskPushConfig(t.Context(), &a2a.GetTaskPushConfigRequest{TaskID: done.ID, ID: "1"})
	assert.ErrorIs(t, err, a2a.ErrPushNotificationNotSupported)
	for _, request := range []a2a.ListTasksRequest{{PageSize: 101}, {PageToken: "1.2"}} {
		_, err = echo.ListTasks(t.Context(), &request)
		assert.ErrorIs(t, err, a2a.ErrInvalidParams)
	}
}

func checkRepeats(t *testing.T, m *meshtest.Mesh, binding string) {
	echo := connect(t, m.Client("a"), "b/echo", binding)
	request := message(data(`{"input":1}`))
	request.Message.ID += strings.Repeat("x", 300)
	first := echo.send(request, a2a.TaskStateCompleted)
	assert.Equal(t, first, echo.send(request, a2a.TaskStateCompleted))
	assert.NotEqual(t, first.ID, connect(t, m.Client("a"), "c/talk", binding).send(request, a2a.TaskStateCompleted).ID)
	request.Message.Parts[0] = data(`{"input":2}`)
	echo.refuses(request, a2a.ErrInvalidParams, "this messageId was used for another request")
}

func checkStreams(t *testing.T, m *meshtest.Mesh, binding string) {
	work := connect(t, m.Client("a"), "b/work", binding)
	request := message(data(`{"input":1}`))
	request.Metadata = map[string]any{"imdp/user_id": "reader", "imdp/timeout_seconds": 50}
	sent := read(t, work.SendStreamingMessage(t.Context(), request))
	task := next[*a2a.Task](sent)
	call := m.AwaitCall(protocol.ID(task.ID), 1)
	assert.Equal(t, "reader", call.Governance.UserID)
	d := m.Delegation(m.Client("a"), call.DelegationID)
	assert.EqualValues(t, 50, d.Deadline.Sub(d.CreatedAt).Seconds())
	m.AssertStatus(http.StatusOK, call.Client, "POST /v1/task/progress", `{"message":"halfway"}`)
	sent.until(a2a.TaskStateWorking, "halfway")

	write := func(to events, text string, appended bool) {
		update := next[*a2a.TaskArtifactUpdateEvent](to)
		assert.Equal(t, text, update.Artifact.Parts[0].Text())
		assert.Equal(t, appended, update.Append)
		assert.EqualValues(t, "output-"+task.ID, update.Artifact.ID)
	}
	require.NoError(t, call.Output(t.Context(), "one\n"))
	write(sent, "one\n", false)
	subscribed := read(t, work.SubscribeToTask(t.Context(), &a2a.SubscribeToTaskRequest{ID: task.ID}))
	assert.Equal(t, a2a.TaskStateWorking, next[*a2a.Task](subscribed).Status.State)
	write(subscribed, "one\n", false)
	require.NoError(t, call.Output(t.Context(), "two"))
	call.Reply("{\"data\": {\n\"n\": 1}}")
	for _, stream := range []events{sent, subscribed} {
		write(stream, "two", true)
		assert.Equal(t, `{"n":1}`, encoded(t, next[*a2a.TaskArtifactUpdateEvent](stream).Artifact.Parts[0].Data()))
		stream.until(a2a.TaskStateCompleted, "")
		stream.requireEnd()
	}
}

func checkCancels(t *testing.T, m *meshtest.Mesh, binding string) {
	work, talk := connect(t, m.Client("a"), "b/work", binding), connect(t, m.Client("a"), "c/talk", binding)
	cancel := func(c *client, task *a2a.Task) {
		for range 2 {
			cancelled, err := c.CancelTask(t.Context(), &a2a.CancelTaskRequest{ID: task.ID})
			require.NoError(t, err)
			assert.Equal(t, a2a.TaskStateCanceled, cancelled.Status.State)
		}
	}
	running := work.begin(message(data(`{"input":1}`)))
	call := m.AwaitCall(protocol.ID(running.ID), 1)
	cancel(work, running)
	m.AwaitAbort(call)

	asking := talk.send(message(a2a.NewTextPart("ask")), a2a.TaskStateInputRequired)
	cancel(talk, asking)
	talk.refuses(answerTo(asking, data(`{"account":1}`)), a2a.ErrUnsupportedOperation, "cancelled")
}

func checkApproval(t *testing.T, m *meshtest.Mesh, binding string) {
	guarded := connect(t, m.Client("a"), "b/echo_guarded", binding)
	task := guarded.send(message(data(`{"input":1}`)), a2a.TaskStateAuthRequired)
	assert.Contains(t, said(task.Status), "approval by finance")
	stream := read(t, guarded.SubscribeToTask(t.Context(), &a2a.SubscribeToTaskRequest{ID: task.ID}))
	assert.Equal(t, a2a.TaskStateAuthRequired, next[*a2a.Task](stream).Status.State)
	m.Governance.Approve(m.Delegation(m.Client("a"), protocol.ID(task.ID)).Approval.ID)
	stream.until(a2a.TaskStateCompleted, "")
}

func checkTaskToken(t *testing.T, m *meshtest.Mesh, binding string) {
	hold := func() *meshtest.Call { return m.Hold(m.Client("a"), meshtest.RequestTo("b", "work")) }
	parent, other := hold(), hold()
	mine, theirs := connect(t, parent.Client, "c/talk", binding), connect(t, other.Client, "c/talk", binding)
	var made []a2a.TaskID
	for i := range 3 {
		task := mine.send(inContext("shared", data(`{"input":1}`)), a2a.TaskStateCompleted)
		assert.Equal(t, fmt.Sprint(i+1), resultOf(t, task))
		assert.Equal(t, 2, m.Delegation(parent.Client, protocol.ID(task.ID)).DelegationDepth)
		made = append([]a2a.TaskID{task.ID}, made...)
	}
	ids, page := mine.list(a2a.ListTasksRequest{PageSize: 2, IncludeArtifacts: true})
	assert.Equal(t, made[:2], ids)
	assert.Equal(t, 3, page.TotalSize)
	assert.Equal(t, []string{"3", "2"}, []string{resultOf(t, page.Tasks[0]), resultOf(t, page.Tasks[1])})
	ids, page = mine.list(a2a.ListTasksRequest{PageSize: 2, PageToken: page.NextPageToken})
	assert.Equal(t, made[2:], ids)
	assert.Empty(t, page.NextPageToken)
	assert.Empty(t, page.Tasks[0].Artifacts)
	ids, _ = mine.list(a2a.ListTasksRequest{Status: a2a.TaskStateWorking})
	assert.Empty(t, ids)

	for _, request := range []a2a.ListTasksRequest{{}, {ContextID: "shared"}, {ContextID: string(made[2])}} {
		ids, _ = theirs.list(request)
		assert.Empty(t, ids)
	}
	_, err := theirs.GetTask(t.Context(), &a2a.GetTaskRequest{ID: made[0]})
	assert.ErrorIs(t, err, a2a.ErrTaskNotFound)
	_, err = theirs.CancelTask(t.Context(), &a2a.CancelTaskRequest{ID: made[0]})
	assert.ErrorIs(t, err, a2a.ErrTaskNotFound)
	for _, id := range []string{"shared", string(made[2])} {
		assert.Equal(t, "1", resultOf(t, theirs.send(inContext(id, data(`{"input":1}`)), a2a.TaskStateCompleted)))
	}

	m.Finish(m.Client("a"), other, `{"data":1}`)
	m.Finish(m.Client("a"), parent, `{"data":1}`)
	m.AssertStatus(http.StatusGone, parent.Client, "GET /a2a/c/talk/tasks", "")
}

func checkQuestions(t *testing.T, m *meshtest.Mesh, binding string) {
	talk := connect(t, m.Client("a"), "c/talk", binding)
	first := message(a2a.NewTextPart("ask"))
	task := talk.send(first, a2a.TaskStateInputRequired)
	assert.Equal(t, "Which account?", said(task.Status))
	assert.Contains(t, encoded(t, task.Status.Message.Parts[1].Data()), `"required":["account"]`)

	details := talk.refuses(answerTo(task, data(`{"account":"x"}`)), a2a.ErrInvalidParams, "account")
	assert.Contains(t, details, `"field":"/answer/account"`)
	elsewhere := answerTo(task, data(`{"account":1}`))
	elsewhere.Message.ContextID = "another"
	talk.refuses(elsewhere, a2a.ErrInvalidParams, "contextId")

	again := answerTo(task, data(`{"account":0}`))
	stream := read(t, talk.SendStreamingMessage(t.Context(), again))
	assert.Equal(t, task.ID, next[*a2a.Task](stream).ID)
	stream.until(a2a.TaskStateInputRequired, "Which account?")
	stream.requireEnd()

	done := talk.send(answerTo(task, a2a.NewTextPart(big)), a2a.TaskStateCompleted)
	assert.Equal(t, task.TaskInfo(), done.TaskInfo())
	assert.Equal(t, `{"account":`+big+`}`, done.Artifacts[0].Parts[1].Text())
	assert.Equal(t, done, talk.get(task.ID))
	assert.Equal(t, done, talk.send(first, a2a.TaskStateCompleted))
	assert.Equal(t, done, talk.send(again, a2a.TaskStateCompleted))
	talk.refuses(answerTo(task, data(`{"account":1}`)), a2a.ErrUnsupportedOperation, "takes one answer")
	ids, _ := talk.list(a2a.ListTasksRequest{ContextID: task.ContextID})
	assert.Equal(t, []a2a.TaskID{task.ID}, ids)
}

func checkRefusedAnswer(t *testing.T, m *meshtest.Mesh, binding string) {
	interview := connect(t, m.Client("a"), "c/interview", binding)
	task := interview.send(message(a2a.NewTextPart("ask")), a2a.TaskStateInputRequired)
	refused := interview.send(answerTo(task, data(`{"account":1}`)), a2a.TaskStateInputRequired)
	assert.Contains(t, said(refused.Status), "The answer was refused (GOVERNANCE_DENIED")
	assert.Equal(t, refused, interview.get(task.ID))
	_, page := interview.list(a2a.ListTasksRequest{ContextID: task.ContextID})
	require.Len(t, page.Tasks, 1)
	assert.Equal(t, a2a.TaskStateInputRequired, page.Tasks[0].Status.State)
}

func checkFollowUps(t *testing.T, m *meshtest.Mesh, binding string) {
	talk := connect(t, m.Client("a"), "c/talk", binding)
	for _, chosen := range []string{"", "chosen by the client for " + binding} {
		refused := talk.send(inContext(chosen, data(`{}`)), a2a.TaskStateRejected)
		if chosen != "" {
			assert.Equal(t, chosen, refused.ContextID)
		}
		for _, id := range []string{refused.ContextID, ""} {
			first := talk.send(inContext(id, data(`{"input":1}`)), a2a.TaskStateCompleted)
			talk.send(inContext(first.ContextID, data(`{}`)), a2a.TaskStateRejected)
			request := inContext(first.ContextID, data(`{"input":1}`))
			second := talk.send(request, a2a.TaskStateCompleted)
			assert.NotEqual(t, first.ID, second.ID)
			assert.Equal(t, first.ContextID, second.ContextID)
			assert.Equal(t, "2", resultOf(t, second))
			third := talk.send(inContext(first.ContextID, data(`{"input":1}`)), a2a.TaskStateCompleted)
			assert.Equal(t, "3", resultOf(t, third))
			assert.Equal(t, second, talk.send(request, a2a.TaskStateCompleted))
		}
	}
}

func checkMCPServerThatAsks(t *testing.T, m *meshtest.Mesh, binding string) {
	tool := connect(t, m.Client("a"), "d/tool", binding)
	arguments := map[string]any{"do": "ask", "n": int64(9007199254740993)}
	task := tool.send(message(a2a.NewDataPart(map[string]any{"input": arguments})), a2a.TaskStateInputRequired)
	assert.Equal(t, mcpagent.Question, said(task.Status))
	done := tool.send(answerTo(task, a2a.NewTextPart("savings")), a2a.TaskStateCompleted)
	assert.Equal(t, task.ID, done.ID)
	assert.Equal(t, `{"arguments":{"do":"ask","n":`+big+`},"account":"savings"}`, done.Artifacts[0].Parts[1].Text())
}

func checkA2AAgent(t *testing.T, m *meshtest.Mesh, binding string) {
	agent := connect(t, m.Client("a"), "d/agent", binding)
	task := agent.send(message(a2a.NewTextPart("ask")), a2a.TaskStateInputRequired)
	assert.Equal(t, a2aagent.Question, said(task.Status))
	assert.Equal(t, big, resultOf(t, agent.send(answerTo(task, data(big)), a2a.TaskStateCompleted)))
	for _, want := range []string{`{"tasks":1}`, `{"tasks":2}`} {
		counted := agent.send(inContext(task.ContextID, a2a.NewTextPart("count")), a2a.TaskStateCompleted)
		assert.Equal(t, want, resultOf(t, counted))
	}

	stream := read(t, agent.SendStreamingMessage(t.Context(), message(a2a.NewTextPart("chunks"))))
	var output strings.Builder
	for update := next[*a2a.TaskArtifactUpdateEvent](stream); update.Artifact.ID != "result"; {
		output.WriteString(update.Artifact.Parts[0].Text())
		update = next[*a2a.TaskArtifactUpdateEvent](stream)
	}
	assert.Equal(t, `{"big":`+big+`}`, output.String())
}

// checkWire sends what the official client cannot, and reads the answers' bytes.
func checkWire(t *testing.T, m *meshtest.Mesh) {
	a := m.Client("a")
	request := func(input string) string {
		const format = `{"message":{"messageId":%q,"role":"ROLE_USER","parts":[{"data":{"input":%s}}]}}`
		return fmt.Sprintf(format, a2a.NewMessageID(), input)
	}
	call := func(method, params string) string {
		return `{"jsonrpc":"2.0","id":1,"method":"` + method + `","params":` + params + `}`
	}
	exact := strings.Replace(backendtest.Awkward, `"huge":1e999,`, "", 1)
	large := `"` + strings.Repeat("x", 900<<10) + `"`
	for _, input := range []string{exact, large} {
		for route, body := range map[string]string{
			"POST /a2a/b/echo":                call("SendMessage", request(input)),
			"POST /a2a/b/echo/":               call("SendStreamingMessage", request(input)),
			"POST /a2a/b/echo/message:send":   request(input),
			"POST /a2a/b/echo/message:stream": request(input),
		} {
			answer := m.AssertStatus(http.StatusOK, a, route, body)
			assert.True(t, strings.Contains(answer, `"data":{"input":`+input+`}`), "%s: %.900s", route, answer)
		}
	}
	for body, code := range map[string]string{
		`{"jsonrpc":`:                      "-32700",
		`[]`:                               "-32602",
		call("message/send", `{}`):         "-32601",
		call("SendMessage", `{}`):          "-32602",
		call("GetTask", `{"id":"x"}`):      "-32001",
		call("GetExtendedAgentCard", `{}`): "-32004",
		`{"tokens":{"n":NaN},` + call("SendMessage", request("1"))[1:]: "-32700",
	} {
		assert.Contains(t, m.AssertStatus(http.StatusOK, a, "POST /a2a/b/echo", body), `"code":`+code, body)
	}
	old := m.Send(a, "POST /a2a/b/echo", call("SendMessage", request("1")), "A2A-Version", "0.3")
	assert.Contains(t, old.String(), `"code":-32009`)

	const tooLarge = http.StatusRequestEntityTooLarge
	assert.Contains(t, m.AssertStatus(tooLarge, a, "POST /a2a/b/echo", request("["+large+","+large+"]")), "max_body")
	assert.Contains(t, m.AssertStatus(tooLarge, a, "POST /a2a/b/echo", call("GetTask", `{"id":`+large+`}`)), "256 KiB")

	// Governance has no `users`, so a token that reaches it is denied.
	withToken := strings.Replace(request("1"), "{", `{"metadata":{"imdp/user_token":"a.b.c"},`, 1)
	assert.Contains(t, m.Send(a, "POST /a2a/b/echo/message:send", withToken).String(), "USER_TOKEN")
	inHeader := m.Send(a, "POST /a2a/b/echo/message:send", request("1"), agentapi.HeaderUserToken, "a.b.c")
	assert.Contains(t, inHeader.String(), "USER_TOKEN")
	forbidden := m.Send(a, "POST /a2a/b/echo_forbidden/message:send", request("1"))
	assert.Contains(t, forbidden.String(), "GOVERNANCE_DENIED")
}

func checkGuide(t *testing.T, m *meshtest.Mesh) {
	blocks := regexp.MustCompile("(?s)```json\n(.*?)```").
		FindAllStringSubmatch(filetest.Read(t, project.Path("docs/guides/a2a.md")), -1)
	require.Len(t, blocks, 2)
	steady := func(text string) string {
		return regexp.MustCompile(`del-\d+-\w+|\d{4}-[\d-]+T[\d:.]+Z`).ReplaceAllString(text, "*")
	}
	answer := m.AssertStatus(http.StatusOK, m.Client("a"), "POST /a2a/b/echo/message:send", blocks[0][1])
	assert.JSONEq(t, steady(blocks[1][1]), steady(answer))
}
