package mcp

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
)

const (
	// ownPrefix starts the names of this server's own tools, and so of no other.
	ownPrefix  = "imdp_"
	resultTool = ownPrefix + "result"
	cancelTool = ownPrefix + "cancel"
	optionsKey = ownPrefix + "options"

	// maxToolName leaves room, in the 64 characters that models' APIs allow, for the server's name that clients put in front.
	maxToolName  = 48
	digestLength = 8

	waitSchema = `{"type":"number","minimum":0,"maximum":86400,"description":"How long this call waits for the end before it returns a delegation_id. Default 30."}`
	idSchema   = `{"type":"string","description":"As an earlier call returned it."}`
)

// toolSet is the tools of one state of the manifests. It never changes.
type toolSet struct {
	digest  string
	listed  []*mcp.Tool
	targets map[string]target
}

// target is what a tool asks for. With no delegate, the sidecar chooses one.
type target struct{ capabilityID, delegate, optionsKey string }

func ownTools() []*mcp.Tool {
	return []*mcp.Tool{
		{
			Name:        resultTool,
			Description: "Wait for work that another tool handed over and that had not ended, and return its result or how it stands.",
			InputSchema: jsontext.Value(
				`{"type":"object","properties":{"delegation_id":` + idSchema + `,"wait_seconds":` + waitSchema + `},"required":["delegation_id"]}`,
			),
			Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true},
		},
		{
			Name:        cancelTool,
			Description: "Stop work that another tool handed over. What has been done already is not undone.",
			InputSchema: jsontext.Value(
				`{"type":"object","properties":{"delegation_id":` + idSchema + `},"required":["delegation_id"]}`,
			),
			Annotations: &mcp.ToolAnnotations{IdempotentHint: true},
		},
	}
}

// newToolSet makes one tool of a capability whose peers all take the same context, and otherwise one for each peer.
func newToolSet(offers []agentapi.Offer, digest string) *toolSet {
	set := &toolSet{digest: digest, listed: ownTools(), targets: map[string]target{}}
	byID := map[string][]agentapi.Offer{}
	for _, offer := range offers {
		byID[offer.ID] = append(byID[offer.ID], offer)
	}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		same := byID[id]
		slices.SortFunc(same, func(a, b agentapi.Offer) int { return cmp.Compare(a.AppID, b.AppID) })
		first := inputsOf(same[0])
		if !slices.ContainsFunc(
			same[1:],
			func(other agentapi.Offer) bool { return !bytes.Equal(inputsOf(other), first) },
		) {
			set.add(same, "")
			continue
		}
		for i, offer := range same {
			set.add(same[i:i+1], offer.AppID)
		}
	}
	return set
}

// inputsOf is what decides whether one call suits two peers.
func inputsOf(offer agentapi.Offer) []byte {
	inputs := slices.Clone(offer.Inputs)
	for i := range inputs {
		inputs[i].Description = ""
	}
	return protocol.Marshal(inputs)
}

type objectSchema struct {
	Type        string                    `json:"type"`
	Description string                    `json:"description,omitzero"`
	Properties  map[string]jsontext.Value `json:"properties"`
	Required    []string                  `json:"required,omitempty"`
}

func (s objectSchema) encode() jsontext.Value {
	// Its parts are valid JSON, so this cannot fail.
	encoded, _ := json.Marshal(s, protocol.JSONOptions, json.Deterministic(true))
	return encoded
}

func (s *toolSet) add(offers []agentapi.Offer, delegate string) {
	capability := offers[0].Capability
	name, to := toolName(capability.ID, delegate), target{capability.ID, delegate, optionsKey}
	if _, taken := s.targets[name]; taken {
		return
	}
	for capability.Input(to.optionsKey) != nil {
		to.optionsKey = "_" + to.optionsKey
	}
	var peers []string
	idempotent := true
	for _, offer := range offers {
		peers, idempotent = append(peers, offer.AppID), idempotent && offer.Idempotent
	}
	schema := objectSchema{Type: "object", Properties: map[string]jsontext.Value{to.optionsKey: optionsSchema(peers)}}
	for _, input := range capability.Inputs {
		if schema.Properties[input.ContextType] = nest(input); input.Required {
			schema.Required = append(schema.Required, input.ContextType)
		}
	}
	s.targets[name] = to
	s.listed = append(s.listed, &mcp.Tool{
		Name:        name,
		Title:       capability.ID,
		InputSchema: schema.encode(),
		Annotations: &mcp.ToolAnnotations{IdempotentHint: idempotent},
		Description: sentences(
			capability.Description,
			sentences(fmt.Sprintf(
				"Hands %s to the agent %s, which returns %s within %d s.",
				capability.ID,
				strings.Join(peers, " or "),
				capability.Output.ContextType,
				capability.MaxExecutionSeconds,
			), capability.Output.Description),
		),
	})
}

func optionsSchema(peers []string) jsontext.Value {
	schema := objectSchema{
		Type:        "object",
		Description: "How to hand the work over. Seldom needed, and not sent to the agent.",
		Properties: map[string]jsontext.Value{
			"wait_seconds": jsontext.Value(waitSchema),
			"timeout_seconds": jsontext.Value(
				`{"type":"integer","minimum":1,"maximum":86400,"description":"When the work is given up. Default: the most that the agent allows."}`,
			),
			"idempotency_key": jsontext.Value(
				`{"type":"string","description":"A repeat of the call with the same key returns the first one's result, and does no new work."}`,
			),
		},
	}
	if len(peers) > 1 {
		schema.Properties["delegate"] = fmt.Appendf(
			nil,
			`{"type":"string","enum":%s,"description":"Which agent to ask. Default: a healthy one that policy allows."}`,
			protocol.Marshal(peers),
		)
	}
	return schema.encode()
}

// toolName is the capability's id if every client accepts that. Otherwise, or for one peer's tool, it is the nearest such name
// with "__" and a digest after it. It depends on nothing else, so no other peer can change what a name means.
func toolName(capabilityID, delegate string) string {
	name := strings.ReplaceAll(capabilityID+strings.TrimSuffix("_"+delegate, "_"), ".", "_")
	if !protocol.ValidName(capabilityID) || strings.HasPrefix(name, ownPrefix) ||
		strings.ContainsAny(name[:1], "0123456789-") {
		name = "_" + name
	}
	if name == capabilityID && delegate == "" && len(name) <= maxToolName && !strings.Contains(name, "__") {
		return name
	}
	return protocol.Clip(
		name,
		maxToolName-digestLength-2,
	) + "__" + protocol.Raw(capabilityID + "/" + delegate).SHA256()[:digestLength]
}
