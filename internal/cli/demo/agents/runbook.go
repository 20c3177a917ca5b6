package agents

import (
	"context"
	"maps"
	"slices"

	"imdp/internal/cli/demo/iam"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
)

// Runbook tells a person how to fix one kind of finding.
type Runbook struct {
	ID     string `json:"id"`
	Advice string `json:"advice"`
}

type lookupContext struct {
	Gaps struct {
		Kinds []iam.Kind `json:"kinds"`
	} `json:"conversion_gaps"`
}

// Runbooks is the agent of runbook-service.
func Runbooks(_ context.Context, task *agentapi.Task) *agentapi.Answer {
	library := map[iam.Kind]Runbook{
		iam.UnmappedResource:  {"RB-1", "Grant it in the system that owns the resource."},
		iam.UnmappedAction:    {"RB-2", "Ask the owner which API calls are meant, and add those."},
		iam.UnmappedCondition: {"RB-3", "Put the grant in a role that is handed out only while that holds."},
		iam.ConditionalDeny:   {"RB-4", "Move the condition to the allow, and drop the deny."},
		iam.UnmappedDeny:      {"RB-5", "List the resources that the deny covers, and convert again."},
		iam.WildcardAction:    {"RB-6", "Replace * with the actions that its holders really use."},
		iam.TooLarge:          {"RB-7", "Split the policy, and repeat its denies in each part."},
	}
	if task.CapabilityID != RunbookExport {
		var given lookupContext
		if err := protocol.Unmarshal(task.Context, &given); err != nil {
			return failed(err)
		}
		maps.DeleteFunc(library, func(kind iam.Kind, _ Runbook) bool {
			return !slices.Contains(given.Gaps.Kinds, kind)
		})
	}
	return &agentapi.Answer{Data: protocol.Marshal(library)}
}
