package agents

import (
	"context"
	"fmt"
	"net/http"

	"imdp/internal/cli/demo/iam"
	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
)

// The example agents' capabilities.
const (
	PolicyConversion = "policy_conversion"
	RunbookLookup    = "runbook_lookup"
	RunbookExport    = "runbook_export"
)

// ConversionState is the result of PolicyConversion.
type ConversionState struct {
	iam.Conversion
	// Runbooks say what to do about each kind of finding.
	Runbooks map[iam.Kind]Runbook `json:"runbooks"`
}

// Analytics is the agent of analytics-service. It converts policies, and sub-delegates what it could not convert.
func Analytics(transport http.RoundTripper) Work {
	return func(ctx context.Context, task *agentapi.Task) *agentapi.Answer {
		var given struct {
			SourcePolicies protocol.Raw `json:"source_policies"`
		}
		if err := protocol.Unmarshal(task.Context, &given); err != nil {
			return failed(err)
		}
		source, err := iam.Parse("source_policies", given.SourcePolicies)
		if err != nil {
			return failed(protocol.Errorf(protocol.CodeContextInvalid, "%s", err))
		}
		state := ConversionState{Conversion: *iam.Convert(source)}
		answer := &agentapi.Answer{}
		if kinds := state.Kinds(); kinds != nil {
			sidecar := localclient.ForTask(task, transport)
			// Progress is optional, so the work goes on if the report is lost.
			_ = sidecar.Progress(ctx, agentapi.Progress{
				Message: fmt.Sprintf("%d of %d policies are clean; looking up runbooks for the rest",
					state.Converted, state.TotalPolicies),
			})
			// If the lookup fails, the documents are still useful, so the answer is PARTIAL.
			state.Runbooks, answer.Error = lookUpRunbooks(ctx, sidecar, kinds)
			if answer.Error != nil {
				answer.Status = protocol.StatusPartial
			}
		}
		answer.Data = protocol.Marshal(state)
		return answer
	}
}

// LookupRequest asks for the runbooks of some kinds of finding.
func LookupRequest(kinds ...iam.Kind) *agentapi.Request {
	var given lookupContext
	given.Gaps.Kinds = kinds
	return &agentapi.Request{CapabilityID: RunbookLookup, Context: protocol.Marshal(given)}
}

func lookUpRunbooks(
	ctx context.Context,
	sidecar *localclient.Client,
	kinds []iam.Kind,
) (map[iam.Kind]Runbook, *protocol.Error) {
	// With an idempotency key, a second attempt at this task gets the child that the first attempt made.
	d, err := delegate(ctx, sidecar, LookupRequest(kinds...), "runbooks")
	if err != nil {
		return nil, err
	}
	found, err := resultOf[map[iam.Kind]Runbook](d)
	if err != nil {
		return nil, err
	}
	return *found, nil
}
