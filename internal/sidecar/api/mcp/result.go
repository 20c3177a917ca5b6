package mcp

import (
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
)

// maxTextResult is the size of the largest result that is repeated as text. No model reads more than that, and
// clients limit the size of a message.
const maxTextResult = 1 << 20

// toolResult is MCP's CallToolResult. The SDK's own type would encode the content again, and rewrite its escapes.
type toolResult struct {
	mcp.ResultBase
	ResultType        string         `json:"resultType"`
	Content           []textContent  `json:"content"`
	StructuredContent jsontext.Value `json:"structuredContent"`
	IsError           bool           `json:"isError,omitempty"`
}

type textContent struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

// outcome is what a tool returns. It has no DelegationID if the call made no delegation.
type outcome struct {
	DelegationID protocol.ID     `json:"delegation_id,omitzero"`
	Delegate     string          `json:"delegate,omitzero"`
	Status       protocol.Status `json:"status,omitzero"`
	// Approval is set while the delegation waits for it.
	Approval   *agentapi.Approval  `json:"approval,omitzero"`
	WaitingFor agentapi.WaitingFor `json:"waiting_for,omitzero"`
	// WaitingReason says why an open delegation is not making progress.
	WaitingReason string `json:"waiting_reason,omitzero"`
	// Advice tells a model what to do next.
	Advice   string             `json:"advice,omitzero"`
	Error    *protocol.Error    `json:"error,omitzero"`
	Question *agentapi.Question `json:"question,omitzero"`
	Withheld []string           `json:"withheld,omitempty"`
	Progress *protocol.Report   `json:"progress,omitzero"`
	Tokens   *protocol.Tokens   `json:"tokens,omitzero"`
	Result   *protocol.Result   `json:"result,omitzero"`

	isError bool
	// form, unless it is nil, is returned in place of all the rest.
	form *formResult
}

// render gives the outcome both as structured content and as text. A large result is left out of the text.
// The exchange is nil unless this result is the whole answer to an HTTP request.
func (o outcome) render(e *exchange) mcp.Result {
	if o.form != nil {
		return o.form
	}
	isLarge := o.Result != nil && len(o.Result.Data) > maxTextResult
	if isLarge && e != nil {
		e.largeData = o.Result.Data.OnOneLine()
		withHole := *o.Result
		withHole.Data = protocol.Hole
		o.Result = &withHole
	}
	structured := protocol.Marshal(&o)
	text := structured
	if isLarge {
		o.Result = nil
		o.Advice = sentences(o.Advice,
			"The result is larger than 1 MiB, so it is only in this call's structuredContent.")
		text = protocol.Marshal(&o)
	}
	return &toolResult{
		ResultType:        "complete",
		Content:           []textContent{{Type: "text", Text: string(text)}},
		StructuredContent: structured,
		IsError:           o.isError,
	}
}

// outcomeOf describes a delegation. One that failed is not a tool error if the call was a request to cancel it.
func outcomeOf(d *agentapi.Delegation, cancelling bool) outcome {
	o := outcome{
		DelegationID:  d.DelegationID,
		Delegate:      d.Delegate,
		Status:        d.Status,
		WaitingFor:    d.WaitingFor,
		WaitingReason: d.WaitingReason,
		Error:         d.Error,
		Question:      d.Question,
		Withheld:      d.Withheld,
		Tokens:        d.Tokens,
		Result:        d.Result,
	}
	switch {
	case d.WaitingFor == agentapi.WaitingForApproval:
		o.Approval = d.Approval
		o.Advice = "Nothing has been done yet: the work waits for approval by " + d.Approval.By() +
			", and a person may take hours. Tell the user, and do not ask for it again. It starts by itself once " +
			"it is approved. Call " + resultTool + " with this delegation_id later to collect it, or " +
			cancelTool + " to withdraw it."
	case !d.Status.Ended():
		o.Progress = d.Progress
		o.Advice = "The work goes on. Call " + resultTool + " with this delegation_id to collect it, or " +
			cancelTool + " to stop it. Do not ask for it again."
	case d.Asks():
		o.Advice = questionAdvice(d.Question)
	case d.Status == protocol.StatusPartial:
		o.Advice = "Only part of the work was done."
	case d.Status != protocol.StatusSuccess && !cancelling:
		o.isError = true
		o.Advice = advice(d.Error)
	}
	if len(d.Withheld) > 0 {
		const withheld = "The arguments listed in `withheld` were not sent, " +
			"because the capability does not declare them."
		o.Advice = sentences(o.Advice, withheld)
	}
	return o
}

// refusalOf describes a call that has no delegation to show.
func refusalOf(err error) outcome {
	if public := protocol.AsError(err); public != nil {
		return outcome{Error: public, Advice: advice(public), isError: true}
	}
	return outcome{
		Error: protocol.Errorf(protocol.CodeUnavailable, "%v", err).RetryAfter(1),
		Advice: "The sidecar did not answer; tell the user if that lasts. " +
			"New work may have begun all the same, so repeat it only with the idempotency_key that it had.",
		isError: true,
	}
}

// advice tells a model what it can do about an error. It returns "" if there is nothing to say.
func advice(err *protocol.Error) string {
	if err == nil {
		return ""
	}
	if err.Retryable {
		return fmt.Sprintf("This may pass. Try again in %d s.", max(err.RetryAfterSeconds, 1))
	}
	switch err.ReasonCode {
	case protocol.ReasonApprovalDenied:
		return "A person refused to approve this. Tell the user, and do not ask for it again or in another way."
	case protocol.ReasonApprovalExpired, protocol.ReasonApprovalRequired:
		return "This needs a person's approval and got none, so nothing was done. Tell the user."
	}
	switch err.Code {
	case protocol.CodeInvalidMessage, protocol.CodeContextInvalid, protocol.CodeContextNotAllowed,
		protocol.CodeLimitExceeded:
		return "Correct the arguments as the error says, and call again."
	case protocol.CodeGovernanceDenied:
		return "Policy forbids this, and the same call will be denied again. Do without it, or tell the user."
	case protocol.CodeCircularDelegation, protocol.CodeMaxDepthExceeded, protocol.CodeChildLimit:
		return "This task may not hand that work on. Do it yourself, or finish with what you have."
	case protocol.CodeCapabilityNotFound:
		return "List the tools again, and choose one of those."
	case protocol.CodeExecutionInterrupted, protocol.CodeDeadlineExceeded:
		return "The work may be partly done. Ask for it again only if doing it twice is harmless."
	case protocol.CodeQuestionAnswered:
		return "Do not answer again. Call " + resultTool + " with the delegation_id in the error."
	case protocol.CodeQuestionExpired:
		return "Ask for the work again if it is still needed."
	case protocol.CodeTaskEnded:
		return "The task that you were doing has ended. Stop work on it."
	}
	return ""
}

func sentences(first, second string) string { return strings.TrimSpace(first + " " + second) }
