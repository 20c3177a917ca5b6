package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"

	"github.com/dustin/go-humanize"

	"imdp/internal/cli/demo/agents"
	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/audit"
	"imdp/internal/platform/async"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// smallModel is the provider's name for the model that the policy allows.
const smallModel = "demo-small"

// provider stands in for a model provider. It answers each chat completion with the same text, and counts the longest
// output that the call allows.
type provider struct {
	tokens atomic.Int64
	// otherModels counts the calls that did not name smallModel.
	otherModels atomic.Int64
}

func (p *provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var call struct {
		Model               string `json:"model"`
		MaxTokens           int64  `json:"max_tokens"`
		MaxCompletionTokens int64  `json:"max_completion_tokens"`
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
	if err != nil || protocol.Unmarshal(body, &call) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	if call.Model != smallModel {
		p.otherModels.Add(1)
	}
	input, output := int64(len(body)/10), max(call.MaxTokens, call.MaxCompletionTokens)
	p.tokens.Add(input + output)
	w.Header().Set("Content-Type", httpx.JSON)
	fmt.Fprintf(w, `{"object":"chat.completion","choices":[{"message":{"role":"assistant","content":"So sorry!"}}],`+
		`"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d}}`, input, output, input+output)
}

// showModels has an agent call a model that it may not use, and then call another until its tokens are spent.
func showModels(ctx context.Context, m *mesh, s screen) error {
	s.heading("An agent that ignores its terms", "metered model calls")
	s.line("  triage allows only `small`. The agent of refunds asks for `large`, then loops and reports 0 tokens.")
	d, err := delegatorAt(ctx, m.local[triage])(&agentapi.Request{CapabilityID: agents.DraftReply})
	if err != nil {
		return err
	}
	var drafted agents.Drafted
	if d.Result == nil || protocol.Unmarshal(d.Result.Data, &drafted) != nil {
		return fmt.Errorf("the agent that calls models ended %s", ending(d))
	}
	if drafted.Large == "" || m.provider.otherModels.Load() > 0 {
		return errors.New("a call to a model outside the ALLOW reached the provider")
	}
	if drafted.Drafts == 0 || drafted.Small == "" {
		return fmt.Errorf("the agent's loop made %d calls, and its refusal was %q", drafted.Drafts, drafted.Small)
	}
	charged, err := meteredCharge(ctx, m, d.DelegationID)
	if err != nil {
		return err
	}
	if counted := m.provider.tokens.Load(); charged != counted {
		return fmt.Errorf("the provider counted %d tokens, and governance charged %d", counted, charged)
	}
	tick := s.paint(green, "✓")
	s.line("  %s `large` never reached the provider: %s", tick, drafted.Large)
	s.line("  %s The loop was stopped after %d calls: %s", tick, drafted.Drafts, drafted.Small)
	s.line("  %s triage was charged the %s tokens that the provider counted.", tick, humanize.Comma(charged))
	return nil
}

// meteredCharge waits until governance has settled a delegation by the meter, and returns the charge.
func meteredCharge(ctx context.Context, m *mesh, id protocol.ID) (tokens int64, err error) {
	path := govapi.PathAudit + "?" + url.Values{"delegation_id": {string(id)}}.Encode()
	async.Await(ctx, func() bool {
		var page *audit.Page[audit.Entry]
		if page, err = localclient.Get[audit.Page[audit.Entry]](ctx, m.local[governance], path); err != nil {
			return true
		}
		i := slices.IndexFunc(page.Entries, func(e audit.Entry) bool { return e.Settlement == audit.Metered })
		if i >= 0 {
			tokens = page.Entries[i].Tokens
		}
		return i >= 0
	})
	return tokens, errors.Join(err, ctx.Err())
}
