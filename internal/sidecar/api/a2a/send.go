package a2a

import (
	"cmp"
	"context"
	"math"
	"slices"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/originator"
)

// send makes the delegation that a message asks for: new work, a follow-up in its context, or an answer to its task.
func (c *call) send(ctx context.Context, request *sdk.SendMessageRequest) (*task, error) {
	defer c.releaseBody()
	// The parts must not keep the body in memory during the wait that follows.
	parts := c.parts
	c.parts = nil
	if err := c.checkMessage(request); err != nil {
		return nil, err
	}
	given, err := readContent(parts)
	if err != nil {
		return nil, err
	}
	sub, err := c.newSubmission(request.Message)
	if err != nil {
		return nil, err
	}
	if request.Message.TaskID != "" {
		err = c.addAnswer(ctx, sub, request.Message, given)
	} else {
		err = c.addWork(ctx, sub, request.Message, given)
	}
	if err != nil {
		return nil, err
	}
	d, err := c.originator.Create(ctx, c.caller, sub)
	if err == nil {
		err = checkSamePlace(request.Message, &d.Summary)
	}
	if err != nil {
		return nil, err
	}
	return c.taskOf(ctx, d)
}

// checkSamePlace refuses a message whose messageId has made a turn in another task or context. Otherwise a client that
// numbers the messages of each conversation from 1 would be given the result of another conversation.
func checkSamePlace(message *sdk.Message, turn *agentapi.Summary) error {
	if message.TaskID == sdk.TaskID(turn.AnswerFor) &&
		(message.ContextID == "" || message.ContextID == contextID(turn)) {
		return nil
	}
	return protocol.Errorf(protocol.CodeDelegationConflict,
		"this messageId was used in another task or context; give each message an id of its own")
}

func (c *call) checkMessage(request *sdk.SendMessageRequest) error {
	message := request.Message
	switch {
	case c.malformed != nil:
		return c.malformed
	case message == nil:
		return protocol.Invalid("/message", "is required")
	case message.ID == "":
		return protocol.Invalid("/message/messageId", "is required")
	case message.Role != sdk.MessageRoleUser:
		return protocol.Invalid("/message/role", "must be %s", sdk.MessageRoleUser)
	case !protocol.ValidLabel(message.ContextID):
		return protocol.Invalid("/message/contextId", "must be %s", protocol.LabelRule)
	case request.Config != nil && request.Config.PushConfig != nil:
		return errNoPush()
	}
	return nil
}

// request returns the agent and the user that the call names.
func (c *call) request() agentapi.Request {
	return agentapi.Request{
		Delegate:     c.delegate,
		CapabilityID: c.capabilityID,
		UserID:       c.options.UserID,
		UserToken:    cmp.Or(c.options.UserToken, protocol.UserToken(c.header.Get(agentapi.HeaderUserToken))),
	}
}

func (c *call) newSubmission(message *sdk.Message) (*originator.Submission, error) {
	sub := &originator.Submission{
		Request: c.request(),
		// A client may send one message to several agents.
		IdempotencyKey: "a2a " + c.delegate + " " + c.capabilityID + " " + message.ID,
		Traceparent:    c.header.Get("Traceparent"),
	}
	if !protocol.ValidLabel(sub.IdempotencyKey) {
		sub.IdempotencyKey = "a2a " + protocol.Raw(sub.IdempotencyKey).SHA256()
	}
	// Clients that hold metadata as a google.protobuf.Struct write 30 as 30.0.
	if seconds := c.options.TimeoutSeconds; seconds != nil {
		if *seconds != math.Trunc(*seconds) || *seconds < 1 || *seconds > protocol.MaxTimeoutSeconds {
			return nil, protocol.Invalid("/metadata/imdp~1timeout_seconds",
				"must be a whole number from 1 to %d", protocol.MaxTimeoutSeconds)
		}
		sub.TimeoutSeconds = new(int(*seconds))
	}
	return sub, nil
}

// addWork makes the submission a new task. In a context that has a turn to go on from, that is a follow-up.
func (c *call) addWork(ctx context.Context, sub *originator.Submission, message *sdk.Message, given content) error {
	var err error
	if sub.Context, err = c.contextFrom(ctx, given); err != nil || message.ContextID == "" {
		return err
	}
	turns, err := c.turnsOfContext(ctx, message.ContextID, false)
	if err != nil {
		return err
	}
	err = c.continueNewest(ctx, sub, message, turns, reachedAgent)
	if sub.Continues == "" {
		sub.Session = message.ContextID
	}
	return err
}

// reachedAgent reports whether the delegate has certainly taken a turn and ended it.
func reachedAgent(turn *agentapi.Summary) bool {
	state := stateOf(turn)
	agentFailed := state == sdk.TaskStateFailed && turn.Status != protocol.StatusTimeout
	return turn.Asks() || state == sdk.TaskStateCompleted || agentFailed
}

// addAnswer makes the submission an answer to the newest question of the message's task.
func (c *call) addAnswer(ctx context.Context, sub *originator.Submission, message *sdk.Message, given content) error {
	turns, err := c.turnsOfTask(ctx, message.TaskID)
	if err != nil {
		return err
	}
	if message.ContextID != "" && message.ContextID != contextID(&turns[0]) {
		return protocol.Invalid("/message/contextId", "is not that of the task")
	}
	if err := c.continueNewest(ctx, sub, message, turns, (*agentapi.Summary).Asks); err != nil {
		return err
	}
	asker := findTurn(turns, sub.Continues)
	if asker == nil || !asker.Asks() {
		return sdk.NewError(sdk.ErrUnsupportedOperation,
			"the task has asked no question; for a follow-up, send its contextId without its taskId")
	}
	sub.Answer, err = answerFrom(given, asker.Question)
	return err
}

// continueNewest makes the submission continue the newest of the turns that suits. A repeated message continues what it
// did the first time, so that it is the same request. The turns must have been read before this call: then a
// simultaneous repeat is either found here, or has not changed them.
func (c *call) continueNewest(
	ctx context.Context, sub *originator.Submission, message *sdk.Message, turns []agentapi.Summary,
	suits func(*agentapi.Summary) bool,
) error {
	earlier, err := c.originator.ByIdempotencyKey(ctx, c.caller, sub.IdempotencyKey)
	if earlier != nil {
		sub.Continues = earlier.Continues
		return checkSamePlace(message, earlier)
	}
	for _, turn := range slices.Backward(turns) {
		if suits(&turn) {
			sub.Continues = turn.DelegationID
			break
		}
	}
	return err
}
