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

	"imdp/internal/capability/manifest"
	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
)

const (
	// ownPrefix begins the names of this server's own tools. No capability's tool gets such a name.
	ownPrefix  = "imdp_"
	resultTool = ownPrefix + "result"
	cancelTool = ownPrefix + "cancel"
	answerTool = ownPrefix + "answer"
	optionsKey = ownPrefix + "options"

	// maxToolName is less than the 64 characters that models' APIs allow, because clients put the server's name
	// in front.
	maxToolName  = 48
	digestLength = 8

	waitSchema = `{"type":"number","minimum":0,"maximum":86400,` +
		`"description":"How long this call waits for the end before it returns a delegation_id. Default 30."}`
	idSchema      = `{"type":"string","description":"As an earlier call returned it."}`
	timeoutSchema = `{"type":"integer","minimum":1,"maximum":86400,` +
		`"description":"When the work is given up. Default: the most that the agent allows."}`
	keySchema = `{"type":"string",` +
		`"description":"A repeat of the call with the same key returns the first one's result, and does no new work."}`
	continuesSchema = `{"type":"string",` +
		`"description":"Makes this call a follow-up: the delegation_id of an ended call of this tool."}`
	answerSchema   = `{"description":"A value that fits the question's schema, or a text if it has none."}`
	delegateSchema = `{"type":"string","enum":%s,` +
		`"description":"Which agent to ask. Default: a healthy one that policy allows."}`
)

// toolSet is the tools that one version of the peers' manifests gives. It never changes.
type toolSet struct {
	digest  string
	listed  []*mcp.Tool
	targets map[string]*target
}

// target is what a tool asks for.
type target struct {
	capabilityID string
	// delegate is the peer to ask. If it is empty, the sidecar chooses one.
	delegate string
	// optionsKey is the name of the argument that holds the options. It differs from every context type.
	optionsKey string
}

func newTarget(capability *manifest.Capability, delegate string) *target {
	t := &target{capabilityID: capability.ID, delegate: delegate, optionsKey: optionsKey}
	for capability.Input(t.optionsKey) != nil {
		t.optionsKey = "_" + t.optionsKey
	}
	return t
}

func ownTools() []*mcp.Tool {
	const handleSchema = `{"type":"object","properties":{"delegation_id":` + idSchema +
		`%s},"required":["delegation_id"%s]}`
	const waiting = `,"wait_seconds":` + waitSchema
	const answering = `,"answer":` + answerSchema + waiting + `,"idempotency_key":` + keySchema
	return []*mcp.Tool{
		{
			Name: resultTool,
			Description: "Wait for work that another tool handed over and that had not ended, " +
				"and return its result or how it stands.",
			InputSchema: jsontext.Value(fmt.Sprintf(handleSchema, waiting, "")),
			Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true},
		},
		{
			Name:        cancelTool,
			Description: "Stop work that another tool handed over. What has been done already is not undone.",
			InputSchema: jsontext.Value(fmt.Sprintf(handleSchema, "", "")),
			Annotations: &mcp.ToolAnnotations{IdempotentHint: true},
		},
		{
			Name:        answerTool,
			Description: "Answer the question that another tool returned, and wait for the work to go on.",
			InputSchema: jsontext.Value(fmt.Sprintf(handleSchema, answering, `,"answer"`)),
		},
	}
}

// newToolSet makes one tool for a capability whose peers all take the same context, and otherwise one for each peer.
func newToolSet(offers []agentapi.Offer, digest string) *toolSet {
	set := &toolSet{digest: digest, listed: ownTools(), targets: map[string]*target{}}
	byID := map[string][]agentapi.Offer{}
	for _, offer := range offers {
		byID[offer.ID] = append(byID[offer.ID], offer)
	}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		same := byID[id]
		slices.SortFunc(same, func(a, b agentapi.Offer) int { return cmp.Compare(a.AppID, b.AppID) })
		first := inputsOf(same[0])
		differs := func(other agentapi.Offer) bool { return !bytes.Equal(inputsOf(other), first) }
		if !slices.ContainsFunc(same[1:], differs) {
			set.add(same, "")
			continue
		}
		for i, offer := range same {
			set.add(same[i:i+1], offer.AppID)
		}
	}
	return set
}

// inputsOf encodes the inputs without their descriptions. One call suits two peers if this is the same for both.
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
	Definitions map[string]jsontext.Value `json:"$defs,omitempty"`
}

func (s objectSchema) encode() jsontext.Value {
	// Its parts are valid JSON, so this cannot fail.
	encoded, _ := json.Marshal(s, protocol.JSONOptions, json.Deterministic(true))
	return encoded
}

// addInputs makes each context type a property of a tool's input schema. MCP's schemas are draft 2020-12, and many
// clients resolve a $ref only if it points into the $defs at the root.
func (s *objectSchema) addInputs(inputs []manifest.InputType) {
	var exporter scope.Exporter
	for _, input := range inputs {
		schema, err := exporter.Export(input.Schema, input.ContextType, input.Description)
		if err != nil {
			// The type has no schema, or one that only a sidecar of another version can read. The sidecar checks the
			// value in any case.
			schema = protocol.Marshal(struct {
				Description string `json:"description,omitzero"`
			}{input.Description})
		}
		s.Properties[input.ContextType] = schema
		if input.Required {
			s.Required = append(s.Required, input.ContextType)
		}
	}
	s.Definitions = exporter.Definitions
}

func (s *toolSet) add(offers []agentapi.Offer, delegate string) {
	capability := offers[0].Capability
	name := toolName(capability.ID, delegate)
	if s.targets[name] != nil {
		return
	}
	to := newTarget(capability, delegate)
	var peers []string
	idempotent := true
	for _, offer := range offers {
		peers = append(peers, offer.AppID)
		idempotent = idempotent && offer.Idempotent
	}
	schema := objectSchema{Type: "object", Properties: map[string]jsontext.Value{to.optionsKey: optionsSchema(peers)}}
	schema.addInputs(capability.Inputs)
	summary := fmt.Sprintf("Hands %s to the agent %s, which returns %s within %d s.",
		capability.ID, strings.Join(peers, " or "), capability.Output.ContextType, capability.MaxExecutionSeconds)
	s.targets[name] = to
	s.listed = append(s.listed, &mcp.Tool{
		Name:        name,
		Title:       capability.ID,
		InputSchema: schema.encode(),
		Annotations: &mcp.ToolAnnotations{IdempotentHint: idempotent},
		Description: sentences(capability.Description, sentences(summary, capability.Output.Description)),
	})
}

func optionsSchema(peers []string) jsontext.Value {
	schema := objectSchema{
		Type:        "object",
		Description: "How to hand the work over. Seldom needed, and not sent to the agent.",
		Properties: map[string]jsontext.Value{
			"wait_seconds":    jsontext.Value(waitSchema),
			"timeout_seconds": jsontext.Value(timeoutSchema),
			"idempotency_key": jsontext.Value(keySchema),
			"continues":       jsontext.Value(continuesSchema),
		},
	}
	if len(peers) > 1 {
		schema.Properties["delegate"] = fmt.Appendf(nil, delegateSchema, protocol.Marshal(peers))
	}
	return schema.encode()
}

// toolName is the capability's id, if every client accepts that as a name. Otherwise, and for a tool that asks one
// given peer, it is a similar name followed by "__" and a digest. The name depends only on the two arguments, so no
// other peer can change what it means.
func toolName(capabilityID, delegate string) string {
	name := strings.ReplaceAll(capabilityID+strings.TrimSuffix("_"+delegate, "_"), ".", "_")
	if !protocol.ValidName(capabilityID) || strings.HasPrefix(name, ownPrefix) ||
		strings.ContainsAny(name[:1], "0123456789-") {
		name = "_" + name
	}
	if name == capabilityID && delegate == "" && len(name) <= maxToolName && !strings.Contains(name, "__") {
		return name
	}
	digest := protocol.Raw(capabilityID + "/" + delegate).SHA256()[:digestLength]
	return protocol.Clip(name, maxToolName-digestLength-len("__")) + "__" + digest
}
