package mcp_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/a2aagent"
	"imdp/internal/test/kit/backendtest"
	"imdp/internal/test/kit/meshtest"
)

const (
	big      = 9007199254740993
	transfer = `{"type":"object","required":["account"],"properties":{
		"account":{"type":"integer"},
		"note":{"type":"string","pattern":"^[a-z]+$","format":"hostname"},
		"speed":{"oneOf":[{"const":"s","title":"Slow"},{"const":"f","title":"Fast"}]},
		"tags":{"type":"array","items":{"enum":["x","y"]}}}}`
)

// asker asks a question whose schema is its input, unless that is not an object. Its result is the answer or, in a
// follow-up, the state.
func asker(ctx context.Context, task *agentapi.Task) *agentapi.Answer {
	_, input := task.Context.CutMember("input")
	switch {
	case task.Answer() != nil:
		return &agentapi.Answer{Data: task.Answer(), State: task.Answer()}
	case task.Continues != "":
		return &agentapi.Answer{Data: task.State}
	case input.IsObject():
		return agentapi.Ask(protocol.Question{Message: "Where to?", Schema: input}, nil)
	}
	for _, piece := range []string{"one, ", "two"} {
		_ = localclient.ForTask(task, http.DefaultTransport).Output(ctx, piece)
	}
	return &agentapi.Answer{Data: input}
}

// connectPerson connects a client whose user gives these responses to forms, in order. It returns the forms.
func connectPerson(
	t *testing.T, transport mcp.Transport, version string, responses ...*mcp.ElicitResult,
) (*client, chan *mcp.ElicitParams) {
	forms := make(chan *mcp.ElicitParams, 10)
	return connectWith(t, transport, version, func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		forms <- r.Params
		if len(responses) == 0 {
			return nil, fmt.Errorf("an unexpected form: %s", r.Params.Message)
		}
		response := responses[0]
		responses = responses[1:]
		return response, nil
	}), forms
}

func accept(content map[string]any) *mcp.ElicitResult {
	return &mcp.ElicitResult{Action: "accept", Content: content}
}

func answerTo(id protocol.ID, answer string) string {
	return fmt.Sprintf(`{"delegation_id":%q,"answer":%s}`, id, answer)
}

func TestConversations(t *testing.T) {
	t.Parallel()
	a2aURL := backendtest.Serve(
		t,
		(&a2aagent.Executor{Dir: t.TempDir()}).Handler(a2aagent.AgentKinds["jsonrpc"], a2aagent.DataAndText...),
	)
	overA2A := strings.Replace(meshtest.Capability("bank"), `http: "{{agent}}/bank"`, `a2a: {url: "`+a2aURL+`"}`, 1)
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{
		{ID: "a"},
		{ID: "b", Agent: meshtest.Agent(asker), Capabilities: meshtest.Capability("pay") + overA2A},
	}})
	a := m.Node("a")
	const pay = `{"input":` + transfer + `}`
	transports := map[string]func() mcp.Transport{
		"HTTP": func() mcp.Transport { return overHTTP(a.Client) },
		"stdio": func() mcp.Transport {
			return overStdio(t, []string{"IMDP_URL=" + a.Client.URL, "IMDP_TOKEN=" + a.Token}, "mcp")
		},
	}
	for name, transport := range transports {
		t.Run("an A2A agent asks over "+name, func(t *testing.T) {
			c, forms := connectPerson(t, transport(), "", accept(map[string]any{"answer": "again"}),
				accept(map[string]any{"answer": "savings"}))
			o := c.call(t, "bank", `{"input":"ask"}`)
			require.Equal(t, protocol.StatusSuccess, o.Status, o.text)
			assert.Equal(t, `"savings"`, string(o.Result.Data))
			assert.Equal(t, "The agent b asks: "+a2aagent.Question, (<-forms).Message)
			assert.Len(t, forms, 1)

			model := connect(t, transport(), "")
			asked := model.call(t, "bank", `{"input":"ask"}`)
			o = model.call(t, "imdp_answer", answerTo(asked.DelegationID, `{"account":9007199254740993}`))
			require.Equal(t, protocol.StatusSuccess, o.Status, o.text)
			assert.Contains(t, string(o.Result.Data), "9007199254740993")
		})

		t.Run("a refused form is shown again over "+name, func(t *testing.T) {
			c, forms := connectPerson(t, transport(), "", accept(map[string]any{"account": 1, "note": "NO"}),
				accept(map[string]any{"account": int64(big), "speed": "f", "tags": []any{"y"}}))
			o := c.call(t, "pay", `{"imdp_options":{"idempotency_key":"`+name+`"},`+pay[1:])
			require.Equal(t, protocol.StatusSuccess, o.Status, o.text)
			const answer = `{"account":9007199254740993,"speed":"f","tags":["y"]}`
			assert.Equal(t, answer, string(o.Result.Data))
			assert.NotContains(t, (<-forms).Message, "refused")
			assert.Regexp(t, "^That answer was refused: .*note", (<-forms).Message)

			repeated := c.call(t, "pay", `{"imdp_options":{"idempotency_key":"`+name+`"},`+pay[1:])
			assert.Contains(t, repeated.Advice, string(o.DelegationID))
			followUp := c.call(t, "pay", fmt.Sprintf(`{"input":1,"imdp_options":{"continues":%q}}`, o.DelegationID))
			assert.Equal(t, answer, string(followUp.Result.Data))
		})

		t.Run("output is progress over "+name, func(t *testing.T) {
			c := connect(t, transport(), "")
			require.Equal(t, protocol.StatusSuccess, c.call(t, "pay", `{"input":1}`).Status)
			text, last := "", 0.0
			for len(text) < len("one, two") {
				report := meshtest.Receive(t, "output", c.progress)
				assert.Equal(t, "output", report.Meta["imdp/event"])
				assert.Greater(t, report.Progress, last)
				text += report.Message
				last = report.Progress
			}
			assert.Equal(t, "one, two", text)
		})
	}

	t.Run("clients that cannot show the form answer through a tool", func(t *testing.T) {
		olderWithForms, _ := connectPerson(t, overHTTP(a.Client), older)
		withForms, _ := connectPerson(t, overHTTP(a.Client), "")
		const nested = `{"input":{"required":["account"],` +
			`"properties":{"account":{"type":"integer"},"to":{"type":"object"}}}}`
		for c, arguments := range map[*client]string{
			connect(t, overHTTP(a.Client), ""): pay, olderWithForms: pay, withForms: nested,
		} {
			asked := c.call(t, "pay", arguments)
			assert.False(t, asked.isError)
			assert.Equal(t, "Where to?", asked.Question.Message)
			assert.Contains(t, asked.Advice, "imdp_answer")

			for answer, words := range map[string]string{`{}`: "account", `null`: "answer"} {
				refused := c.call(t, "imdp_answer", answerTo(asked.DelegationID, answer))
				assert.True(t, refused.isError)
				assert.Contains(t, refused.Error.Message, words)
			}
			answer := answerTo(asked.DelegationID, `"{\"account\":9007199254740993}"`)
			assert.Equal(t, `{"account":9007199254740993}`, string(c.call(t, "imdp_answer", answer).Result.Data))
			assert.Equal(t, protocol.CodeQuestionAnswered, c.call(t, "imdp_answer", answer).Error.Code)
		}
	})

	t.Run("a form that is declined or closed leaves the question open", func(t *testing.T) {
		c, _ := connectPerson(t, overHTTP(a.Client), "", &mcp.ElicitResult{Action: "decline"},
			&mcp.ElicitResult{Action: "cancel"})
		declined := c.call(t, "pay", pay)
		assert.Contains(t, declined.Advice, "declined")
		closed := c.call(t, "imdp_result", handle(declined.DelegationID))
		assert.Contains(t, closed.Advice, "closed")
		assert.True(t, closed.Question.Open())
		assert.Equal(
			t,
			agentapi.QuestionCancelled,
			c.call(t, "imdp_cancel", handle(declined.DelegationID)).Question.Status,
		)
	})

	t.Run("requestState is not trusted", func(t *testing.T) {
		c := connect(t, overHTTP(a.Client), "")
		request := meshtest.Request("pay", transfer)
		request.UserID = "someone"
		others := a.Await(m.Begin(a.Client, request).DelegationID).DelegationID
		own := c.call(t, "pay", pay).DelegationID
		done := c.call(t, "pay", `{"input":1}`).DelegationID
		for _, wrong := range []struct {
			tool  string
			state protocol.ID
			code  protocol.Code
		}{
			{"pay", "", protocol.CodeInvalidMessage},
			{"pay", "../tasks", protocol.CodeInvalidMessage},
			{"pay", "del-unknown", protocol.CodeNotFound},
			{"pay", others, protocol.CodeNotFound},
			{"pay", done, protocol.CodeInvalidMessage},
			{"bank", own, protocol.CodeInvalidMessage},
		} {
			result, err := c.CallTool(t.Context(), &mcp.CallToolParams{
				Name:           wrong.tool,
				Arguments:      json.RawMessage(pay),
				RequestState:   string(wrong.state),
				InputResponses: mcp.InputResponseMap{"answer": accept(map[string]any{"account": 1})},
			})
			require.NoError(t, err)
			assert.True(t, result.IsError)
			assert.Contains(t, result.Content[0].(*mcp.TextContent).Text, wrong.code, wrong.state)
		}
		assert.True(t, a.Await(others).Question.Open())
		assert.True(t, a.Await(own).Question.Open())
	})
}
