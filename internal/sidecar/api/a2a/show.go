package a2a

import (
	"bytes"
	"cmp"
	stdjson "encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// delegationKey is the member of a task's metadata that holds its details.
const delegationKey = "imdp/delegation"

// details are the facts about a task's current turn that A2A has no field for.
type details struct {
	DelegationID  protocol.ID        `json:"delegation_id"`
	Status        protocol.Status    `json:"status"`
	Approval      *agentapi.Approval `json:"approval,omitzero"`
	WaitingReason string             `json:"waiting_reason,omitzero"`
	Error         *protocol.Error    `json:"error,omitzero"`
	Tokens        *protocol.Tokens   `json:"tokens,omitzero"`
	Withheld      []string           `json:"withheld,omitempty"`
}

// show returns a task with its result, which the response must then carry.
func (c *call) show(t *task, onlyText bool) *sdk.Task {
	info := t.TaskInfo()
	shown := &sdk.Task{ID: info.TaskID, ContextID: info.ContextID, Status: t.status(), Metadata: t.metadata()}
	if result := c.resultArtifact(t, onlyText); result != nil {
		shown.Artifacts = []*sdk.Artifact{result}
	}
	return shown
}

func (t *task) metadata() map[string]any {
	d := details{
		DelegationID:  t.DelegationID,
		Status:        t.Status,
		Approval:      t.Approval,
		WaitingReason: t.WaitingReason,
		Error:         cmp.Or(t.refusal, t.Error),
		Tokens:        t.Tokens,
		Withheld:      t.Withheld,
	}
	return map[string]any{delegationKey: stdjson.RawMessage(protocol.Marshal(&d))}
}

// updatedAt is when the turn last changed the state of its task, as far as that is stored.
func updatedAt(turn *agentapi.Summary) time.Time {
	return cmp.Or(turn.EndedAt, turn.CreatedAt)
}

func (t *task) status() sdk.TaskStatus {
	status := sdk.TaskStatus{State: t.state(), Timestamp: new(updatedAt(&t.Summary))}
	text := t.describe()
	if text == "" {
		return status
	}
	status.Message = sdk.NewMessageForTask(sdk.MessageRoleAgent, t, sdk.NewTextPart(text))
	// A client that reads the same status twice must see the same message.
	status.Message.ID = string(t.DelegationID) + "/" + protocol.Raw(text).SHA256()[:16]
	if t.Question.Open() && t.Question.Schema != nil {
		schema := stdjson.RawMessage(protocol.ObjectOf("schema", t.Question.Schema))
		status.Message.Parts = append(status.Message.Parts, sdk.NewDataPart(schema))
	}
	return status
}

// describe explains a task's state, for a person or a model. It is empty if the state says it all.
func (t *task) describe() string {
	switch {
	case t.Question.Open() && t.refusal != nil:
		return fmt.Sprintf("The answer was refused (%s). %s", t.refusal, t.Question.Message)
	case t.Question.Open():
		return t.Question.Message
	case t.Asks():
		return fmt.Sprintf("The question is %s, and takes no answer: %s", t.Question.Status, t.Question.Message)
	case t.WaitingFor == agentapi.WaitingForApproval:
		return "The work waits for approval by " + t.Approval.By() +
			", and starts by itself once it is approved. Do not send it again."
	case t.Error != nil:
		return t.Error.Error()
	case t.Status == protocol.StatusPartial:
		return "Only part of the work was done."
	case !t.Status.Ended() && t.Progress != nil:
		return t.Progress.Message
	}
	return t.WaitingReason
}

// resultArtifact returns nil if the task has no result, or null, which a part cannot hold. A string becomes a text part
// and any other value a data part.
//
// Most clients read the numbers of a data part as doubles. If that would change one, a text part repeats the data as
// JSON. If it would make the client fail, there is only that text.
func (c *call) resultArtifact(t *task, onlyText bool) *sdk.Artifact {
	if t.Result == nil || t.Result.Data == nil || jsontext.Value(t.Result.Data).Kind() == 'n' {
		return nil
	}
	artifact := &sdk.Artifact{ID: "result", Name: t.Result.ContextType}
	add := func(content sdk.PartContent, mediaType string, payload protocol.Raw) {
		artifact.Parts = append(artifact.Parts, &sdk.Part{Content: content, MediaType: mediaType})
		c.response.fillNextHole(payload)
	}
	textHole := sdk.Text(bytes.Trim(protocol.Hole, `"`))
	data := t.Result.Data
	if data.IsString() {
		add(textHole, plainText, data)
		return artifact
	}
	rounded, overflows := asDoubles(data)
	if !onlyText && !overflows {
		add(sdk.Data{Value: textHole}, httpx.JSON, data)
	}
	if onlyText || rounded {
		// The data is valid UTF-8, so this cannot fail.
		quoted, _ := jsontext.AppendQuote(nil, data)
		add(textHole, httpx.JSON, quoted)
	}
	return artifact
}

// asDoubles reports whether a double would change some number in the value, and whether one is beyond its range.
func asDoubles(value protocol.Raw) (rounded, overflows bool) {
	const largestExactInteger = 1 << 53
	for text := range value.Numbers() {
		number, exact := protocol.ParseNumber(string(text))
		if exact && number.Int >= -largestExactInteger && number.Int <= largestExactInteger {
			continue
		}
		rounded = true
		if _, err := strconv.ParseFloat(string(text), 64); err != nil {
			return true, true
		}
	}
	return rounded, false
}

// acceptsOnlyText reports whether a client has said that it takes text, and nothing that covers data.
func acceptsOnlyText(config *sdk.SendMessageConfig) bool {
	isOther := func(mode string) bool { return !strings.HasPrefix(mode, "text") }
	return config != nil && len(config.AcceptedOutputModes) > 0 &&
		!slices.ContainsFunc(config.AcceptedOutputModes, isOther)
}
