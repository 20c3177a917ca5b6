package agents

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// DraftReply is the capability whose agent calls models.
const DraftReply = "draft_reply"

// maxDrafts ends the loop of draft if nothing else does.
const maxDrafts = 100

// Drafted is the result of DraftReply.
type Drafted struct {
	// Drafts counts the calls that were answered.
	Drafts int `json:"drafts"`
	// Large and Small are the refusals of the calls to those models. Each is empty if no call was refused.
	Large string `json:"large"`
	Small string `json:"small"`
}

// draft ignores the terms of its task. It asks for the model `large`, and then has `small` rewrite a reply until a call
// is refused.
func draft(ctx context.Context, transport http.RoundTripper, task *agentapi.Task) *agentapi.Answer {
	drafted := Drafted{Large: chat(ctx, transport, task, "large")}
	for drafted.Drafts < maxDrafts {
		if drafted.Small = chat(ctx, transport, task, "small"); drafted.Small != "" {
			break
		}
		drafted.Drafts++
	}
	return &agentapi.Answer{Data: protocol.Marshal(&drafted)}
}

// chat makes a chat completion as OpenAI's SDKs do. It returns why the call failed, or "".
func chat(ctx context.Context, transport http.RoundTripper, task *agentapi.Task, model string) string {
	body := fmt.Sprintf(`{"model":%q,"messages":[{"role":"user","content":"Make this reply friendlier."}]}`, model)
	url := task.Sidecar.OpenAIURL + "/chat/completions"
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return err.Error()
	}
	request.Header.Set("Authorization", "Bearer "+task.Sidecar.Token)
	request.Header.Set("Content-Type", httpx.JSON)
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil {
		return err.Error()
	}
	if response.StatusCode == http.StatusOK {
		return ""
	}
	var refusal struct {
		Error struct {
			Message string `json:"message"`
		} `json:"error"`
	}
	_ = protocol.Unmarshal(answer, &refusal) // The status is shown even if the body is not an error.
	return fmt.Sprintf("%d %s", response.StatusCode, refusal.Error.Message)
}
