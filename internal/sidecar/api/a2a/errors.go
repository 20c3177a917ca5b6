package a2a

import (
	"context"
	"errors"
	"strconv"
	"strings"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/errordetails"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// kinds maps the codes of refused calls to A2A's errors. Any other code is a fault of the server if the call may be
// repeated, and otherwise one of its parameters.
var kinds = map[protocol.Code]error{
	protocol.CodeNotFound:           sdk.ErrTaskNotFound,
	protocol.CodeForbidden:          sdk.ErrUnauthorized,
	protocol.CodeTaskEnded:          sdk.ErrUnauthorized,
	protocol.CodeChildLimit:         sdk.ErrUnsupportedOperation,
	protocol.CodeCapabilityNotFound: sdk.ErrUnsupportedOperation,
	protocol.CodeCannotContinue:     sdk.ErrUnsupportedOperation,
	protocol.CodeQuestionAnswered:   sdk.ErrUnsupportedOperation,
	protocol.CodeQuestionExpired:    sdk.ErrUnsupportedOperation,
}

// public returns the A2A error that a caller gets for err, or nil. The cause of an internal error is only logged.
func (c *call) public(err error) error {
	if _, isA2A := errors.AsType[*sdk.Error](err); isA2A || err == nil {
		return err
	}
	cause := httpx.Public(&c.server.Log, err)
	kind := kinds[cause.Code]
	info := map[string]string{"code": string(cause.Code)}
	if cause.Retryable {
		kind = sdk.ErrServerError
		info["retry_after_seconds"] = strconv.Itoa(cause.RetryAfterSeconds)
	} else if kind == nil {
		kind = sdk.ErrInvalidParams
	}
	message := strings.ReplaceAll(cause.Message, "Idempotency-Key", "messageId")
	public := sdk.NewError(kind, message).WithErrorInfoMeta(info)
	if len(cause.Details) > 0 {
		public = public.WithTypedDetails(badRequest(cause.Details))
	}
	return public
}

// badRequest lists faults by field, as a google.rpc.BadRequest.
func badRequest(details []protocol.Detail) *errordetails.Typed {
	type violation struct {
		Field       string `json:"field"`
		Description string `json:"description"`
	}
	violations := make([]violation, len(details))
	for i, detail := range details {
		violations[i] = violation{Field: detail.Path, Description: detail.Message}
	}
	return &errordetails.Typed{
		TypeURL: "type.googleapis.com/google.rpc.BadRequest",
		Value:   map[string]any{"fieldViolations": violations},
	}
}

// errNoSuchTask is also the error for a task of another caller or another agent.
func errNoSuchTask() error {
	return protocol.Errorf(protocol.CodeNotFound,
		"this agent has no task with this id; one that has ended is kept only for `retention`")
}

// unsupported has the methods of a2asrv.RequestHandler for what the cards say is not supported.
type unsupported struct{}

func errNoPush() error {
	return sdk.NewError(sdk.ErrPushNotificationNotSupported,
		"this agent sends no push notifications; subscribe to the task, or set `notify` in the sidecar's config")
}

func (unsupported) GetTaskPushConfig(context.Context, *sdk.GetTaskPushConfigRequest) (*sdk.PushConfig, error) {
	return nil, errNoPush()
}

func (unsupported) ListTaskPushConfigs(
	context.Context, *sdk.ListTaskPushConfigRequest,
) (*sdk.ListTaskPushConfigResponse, error) {
	return nil, errNoPush()
}

func (unsupported) CreateTaskPushConfig(context.Context, *sdk.PushConfig) (*sdk.PushConfig, error) {
	return nil, errNoPush()
}

func (unsupported) DeleteTaskPushConfig(context.Context, *sdk.DeleteTaskPushConfigRequest) error {
	return errNoPush()
}

func (unsupported) GetExtendedAgentCard(context.Context, *sdk.GetExtendedAgentCardRequest) (*sdk.AgentCard, error) {
	return nil, sdk.NewError(sdk.ErrUnsupportedOperation, "this agent has no extended card")
}
