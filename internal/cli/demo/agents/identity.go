package agents

import (
	"context"
	"fmt"
	"net/http"

	"github.com/dustin/go-humanize/english"

	"imdp/internal/cli/demo/iam"
	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
)

// PathConvert is where the identity agent takes a user's file of access policies.
const PathConvert = "/convert"

// Reply is what the identity agent tells its user (RFC 5.1, step 10).
type Reply struct {
	Summary      string          `json:"summary"`
	Status       protocol.Status `json:"status"`
	DelegationID protocol.ID     `json:"delegation_id"`
	// Conversion is nil if the delegation had no result.
	Conversion *ConversionState `json:"conversion,omitzero"`
}

// Identity is the agent of identity-service, which faces the user. It cannot convert policies, so it delegates.
type Identity struct {
	// Sidecar holds local.token.
	Sidecar *localclient.Client
}

// Handler serves PathConvert. It takes local.token, since its callers delegate as this app.
func (a Identity) Handler() http.Handler {
	convert := func(ctx context.Context, file []byte) (any, *protocol.Error) { return a.Convert(ctx, file) }
	return serve(a.Sidecar.Token, PathConvert, iam.MaxFileSize, convert)
}

// Convert delegates the conversion of a file of access policies, and summarises the result.
func (a Identity) Convert(ctx context.Context, file []byte) (*Reply, *protocol.Error) {
	source, err := iam.Parse("body", file)
	if err != nil {
		return nil, protocol.Errorf(protocol.CodeInvalidMessage, "%s", err)
	}
	given := protocol.Marshal(map[string]*iam.Source{"source_policies": source})
	d, refusal := delegate(ctx, a.Sidecar, &agentapi.Request{CapabilityID: PolicyConversion, Context: given}, "")
	if refusal != nil {
		return nil, refusal
	}
	reply := &Reply{Status: d.Status, DelegationID: d.DelegationID}
	if state, cause := resultOf[ConversionState](d); cause != nil {
		reply.Summary = "Nothing was converted. " + cause.Error()
	} else {
		reply.Conversion = state
		reply.Summary = fmt.Sprintf("Converted %d %s: %d clean, %d with gaps, %d for manual review.",
			state.TotalPolicies, english.PluralWord(state.TotalPolicies, "policy", "policies"), state.Converted,
			state.Gaps, state.ManualReview)
	}
	return reply, nil
}
