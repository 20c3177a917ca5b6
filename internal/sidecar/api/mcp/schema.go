package mcp

import (
	"imdp/internal/capability/manifest"
	"imdp/internal/capability/scope"
	"imdp/internal/protocol"
)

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
