package add

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

// item is one entry of a manifest's `capabilities`, with only the keys that this package writes.
type item struct {
	ID          string        `json:"capability_id"`
	Description string        `json:"description,omitempty"`
	Inputs      []contextType `json:"input_context_types"`
	Output      contextType   `json:"output_context_type"`
	Run         run           `json:"run"`
}

type contextType struct {
	Name     string       `json:"context_type"`
	Required *bool        `json:"required,omitzero"`
	Schema   protocol.Raw `json:"schema,omitzero"`
}

type run struct {
	MCP     *mcpRun           `json:"mcp,omitzero"`
	A2A     *a2aRun           `json:"a2a,omitzero"`
	Dir     string            `json:"dir,omitempty"`
	Token   string            `json:"token,omitempty"`
	Headers map[string]string `json:"headers,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
}

type mcpRun struct {
	URL       string   `json:"url,omitempty"`
	Command   []string `json:"command,omitempty"`
	Tool      string   `json:"tool"`
	Arguments string   `json:"arguments"`
}

type a2aRun struct {
	URL     string `json:"url"`
	Skill   string `json:"skill"`
	Message string `json:"message"`
}

// newItem declares a tool with its own schemas. A skill has none, so it takes a message and may give any answer.
func newItem(agent Agent, id string, offer backend.Offer) item {
	input := contextType{Name: "input", Schema: offer.InputSchema}
	output := contextType{Name: "output", Schema: offer.OutputSchema}
	how := run{Dir: agent.dir, Token: agent.Token, Headers: agent.Headers, Env: agent.Env}
	if agent.A2AURL != "" {
		input.Name, output.Name = "message", "answer"
		if offer.TakesText && !offer.TakesData {
			input.Schema = protocol.Raw(`{"type":"string"}`)
		}
		how.A2A = &a2aRun{URL: agent.A2AURL, Skill: offer.Name, Message: input.Name}
	} else {
		if takesNoArguments(offer.InputSchema) {
			input.Required = new(false)
		}
		how.MCP = &mcpRun{URL: agent.MCPURL, Command: agent.MCPCommand, Tool: offer.Name, Arguments: input.Name}
	}
	return item{
		ID:          id,
		Description: strings.TrimSpace(offer.Description),
		Inputs:      []contextType{input},
		Output:      output,
		Run:         how,
	}
}

// takesNoArguments reports whether a tool with this input schema can be called with an empty object.
func takesNoArguments(schema protocol.Raw) bool {
	var keywords struct {
		Required []string     `json:"required"`
		Ref      string       `json:"$ref"`
		AllOf    protocol.Raw `json:"allOf"`
		AnyOf    protocol.Raw `json:"anyOf"`
		OneOf    protocol.Raw `json:"oneOf"`
	}
	if schema != nil && protocol.Unmarshal(schema, &keywords) != nil {
		return false
	}
	combines := keywords.Ref != "" || keywords.AllOf != nil || keywords.AnyOf != nil || keywords.OneOf != nil
	return len(keywords.Required) == 0 && !combines
}

// text is the item as a YAML list with one entry.
func (i item) text() string { return yamlfile.FromJSON(protocol.Marshal([]item{i})) }

var notInNames = regexp.MustCompile(`[^A-Za-z0-9._-]+`)

// freeID makes a capability id of a tool's or skill's name. The id gets a number if a capability has it already,
// or if it is the name of another offer.
func freeID(name string, taken []*manifest.Capability, offers []backend.Offer) string {
	const maxLength = 63
	base := name
	if !protocol.ValidName(name) {
		base = cmp.Or(strings.Trim(notInNames.ReplaceAllString(name, "_"), "_"), "tool")
	}
	suffix := ""
	for number := 2; ; number++ {
		id := protocol.Clip(base, maxLength-len(suffix)) + suffix
		isTaken := slices.ContainsFunc(taken, func(c *manifest.Capability) bool { return c.ID == id })
		isAnothers := id != name && slices.ContainsFunc(offers, func(o backend.Offer) bool { return o.Name == id })
		if !isTaken && !isAnothers {
			return id
		}
		suffix = "-" + strconv.Itoa(number)
	}
}
