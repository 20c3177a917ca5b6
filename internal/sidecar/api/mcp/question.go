package mcp

import (
	"context"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"imdp/internal/capability/form"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/originator"
)

// This file takes the answer to an agent's question: from a model through answerTool, or from a person through a form.

// answerArguments are the arguments of answerTool, beside those of its handle.
type answerArguments struct {
	Answer         protocol.Raw `json:"answer"`
	IdempotencyKey string       `json:"idempotency_key"`
}

// answerByTool runs answerTool.
func answerByTool(ctx context.Context, c *caller, request *mcp.CallToolRequest) (*agentapi.Delegation, error) {
	arguments, err := takeArguments(c, request)
	if err != nil {
		return nil, err
	}
	h, err := readHandle(arguments)
	if err != nil {
		return nil, err
	}
	var given answerArguments
	if err := protocol.Unmarshal(arguments, &given); err != nil {
		return nil, err
	}
	if given.Answer == nil {
		return nil, protocol.Invalid("/answer", "is required")
	}
	submission := &originator.Submission{
		Request:        agentapi.Request{Continues: h.DelegationID, Answer: given.Answer},
		IdempotencyKey: given.IdempotencyKey,
		Lenient:        true,
	}
	return submit(ctx, c, request, submission, h.wait)
}

// answerByForm serves a call that the client has repeated with a person's response to a form.
//
// Its requestState is only the id of the delegation that asked. The client may have changed it, but that gains nothing
// over answerTool: the sidecar checks that this caller and user may answer, and sends the context that it has kept.
func (s *server) answerByForm(ctx context.Context, c *caller, request *mcp.CallToolRequest) outcome {
	asking, opts, err := s.findAsking(ctx, c, request)
	if err != nil {
		return refusalOf(err)
	}
	response, _ := request.Params.InputResponses[formKey].(*mcp.ElicitResult)
	switch {
	case response == nil:
		return outcomeOf(asking, false).withForm(request, "")
	case response.Action != "accept":
		o := outcomeOf(asking, false)
		o.Advice = refusedFormAdvice(response.Action)
		return o
	}
	values, malformed := exactContent(response)
	if malformed != nil {
		return refusalOf(malformed)
	}
	answer := form.Of(asking.Question.Schema).Answer(values)
	if answer == nil {
		return outcomeOf(asking, false).withForm(request, "an answer is required")
	}
	submission := &originator.Submission{Request: agentapi.Request{Continues: asking.DelegationID, Answer: answer}}
	if opts.IdempotencyKey != "" {
		// The call's own key belongs to the delegation that asked.
		parts := []string{opts.IdempotencyKey, string(asking.DelegationID), string(answer)}
		submission.IdempotencyKey = protocol.Raw(protocol.Marshal(parts)).SHA256()
	}
	d, err := submit(ctx, c, request, submission, opts.wait)
	if refusal := protocol.AsError(err); refusal != nil && refusal.Code == protocol.CodeContextInvalid {
		return outcomeOf(asking, false).withForm(request, refusal.Message)
	}
	if err != nil {
		return refusalOf(err)
	}
	return outcomeOf(d, false).withForm(request, "")
}

// findAsking returns the delegation that a call's requestState names, and the options of that call.
func (s *server) findAsking(
	ctx context.Context, c *caller, request *mcp.CallToolRequest,
) (*agentapi.Delegation, *options, error) {
	foreign := protocol.Invalid("/requestState", "is not one that this tool has given out")
	id := protocol.ID(request.Params.RequestState)
	if id.Validate() != nil {
		return nil, nil, foreign
	}
	arguments, err := takeArguments(c, request)
	if err != nil {
		return nil, nil, err
	}
	asking, err := c.sidecar.follow(ctx, id, 0, listener{})
	if err != nil {
		return nil, nil, err
	}
	if !asking.Asks() {
		return nil, nil, foreign
	}
	if name := request.Params.Name; name == resultTool || name == answerTool {
		h, err := readHandle(arguments)
		if err != nil {
			return nil, nil, err
		}
		return asking, &options{wait: h.wait}, nil
	}
	to, err := s.find(ctx, c.sidecar, request.Params.Name)
	if err != nil {
		return nil, nil, err
	}
	if to.capabilityID != asking.CapabilityID {
		return nil, nil, foreign
	}
	_, rawOptions := arguments.CutMember(to.optionsKey)
	opts, err := readOptions(rawOptions, to.optionsKey)
	return asking, opts, err
}

// questionAdvice tells a model what to do about a question.
func questionAdvice(q *agentapi.Question) string {
	switch q.Status {
	case agentapi.QuestionOpen:
		return "The agent needs an answer to `question` before it can go on. " +
			"Ask the user unless you know the answer. Then call " + answerTool +
			" with this delegation_id and the answer, or " + cancelTool + " to give up."
	case agentapi.QuestionAnswered:
		return "The question has been answered. Call " + resultTool + " with the delegation_id " +
			string(q.AnsweredBy) + "."
	}
	return "The question can no longer be answered. Ask for the work again if it is still needed."
}

// refusedFormAdvice tells a model that the user has not filled in a form. The question stays open, because MCP's
// "cancel" is no decision, and a user who declines may only want to answer in other words.
func refusedFormAdvice(action string) string {
	what := "closed the agent's question without an answer"
	if action == "decline" {
		what = "declined to answer the agent's question"
	}
	return "The user " + what + ", so the work is not done. Do not answer in their place. If they give an answer " +
		"after all, call " + answerTool + " with this delegation_id. Otherwise call " + cancelTool + "."
}
