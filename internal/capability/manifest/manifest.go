// Package manifest holds the capabilities that an app offers (RFC-013 section 6.1). It loads them from the app's own
// YAML file, or parses them from a peer's document. It reads that file and the secrets that the file names, and does no
// other I/O.
package manifest

import (
	"strings"

	"imdp/internal/capability/scope"
	"imdp/internal/protocol"
)

// Manifest is a set of capabilities. It never changes, so it is safe to share. A nil Manifest is empty.
type Manifest struct {
	Capabilities []*Capability

	byID     map[string]*Capability
	unusable map[string]error
	files    []string
}

// Find returns the capability with the given id, or nil.
func (m *Manifest) Find(id string) *Capability {
	if m == nil {
		return nil
	}
	return m.byID[id]
}

// Unusable says why Parse left out the capability with the given id. It is nil for any other id.
func (m *Manifest) Unusable(id string) error {
	if m == nil {
		return nil
	}
	return m.unusable[id]
}

// Files lists every file that Load read: the manifest and its secrets.
func (m *Manifest) Files() []string {
	if m == nil {
		return nil
	}
	return m.files
}

func newManifest() *Manifest {
	return &Manifest{byID: map[string]*Capability{}, unusable: map[string]error{}}
}

func (m *Manifest) add(c *Capability) {
	m.Capabilities = append(m.Capabilities, c)
	m.byID[c.ID] = c
}

// Capability is one kind of work, with its defaults filled in. Make one with Load, Parse or ParseContract.
type Capability struct {
	ID                  string      `json:"capability_id"`
	Description         string      `json:"description,omitzero"`
	Inputs              []InputType `json:"input_context_types"`
	Output              OutputType  `json:"output_context_type"`
	MaxExecutionSeconds int         `json:"max_execution_seconds"`
	// MaxTokens is nil when the originator's budget decides what to reserve.
	MaxTokens   *int64   `json:"max_tokens,omitzero"`
	Models      []string `json:"models,omitempty"`
	ConsentTier int      `json:"consent_tier"`
	Idempotent  bool     `json:"idempotent"`
	// HeartbeatSeconds is 0 when silence does not count as an interruption.
	HeartbeatSeconds int          `json:"heartbeat_seconds,omitzero"`
	MaxConcurrency   int          `json:"max_concurrency"`
	MaxQueue         int          `json:"max_queue"`
	Facts            FactPointers `json:"facts,omitempty"`
	// InputsSHA256 covers Inputs and Facts. It is always computed, whatever a peer's document says.
	InputsSHA256 string `json:"inputs_sha256"`
	// CanContinue says that the app's sidecar takes follow-ups. Load sets it for every capability.
	CanContinue bool `json:"can_continue,omitzero"`
	// Run is zero for a capability that was parsed.
	Run Run `json:"-"`

	digest       string
	document     []byte
	scopeInputs  []scope.Input
	factFinder   scope.FactFinder
	outputSchema *scope.Schema
	schemaMemory int
}

// InputType is a context type that a capability takes.
type InputType struct {
	ContextType   string       `json:"context_type"`
	SchemaVersion string       `json:"schema_version"`
	Description   string       `json:"description,omitzero"`
	Required      bool         `json:"required"`
	Schema        protocol.Raw `json:"schema,omitzero"`
}

// OutputType is the context type of a capability's result.
type OutputType struct {
	ContextType   string       `json:"context_type"`
	SchemaVersion string       `json:"schema_version"`
	Description   string       `json:"description,omitzero"`
	Schema        protocol.Raw `json:"schema,omitzero"`
}

// Contract returns the capability's wire form, and a digest that identifies it. The document must not be changed.
func (c *Capability) Contract() (digest string, document []byte) { return c.digest, c.document }

// Memory estimates how many bytes the capability takes. A compiled schema is much larger than its text.
func (c *Capability) Memory() int { return len(c.document) + c.schemaMemory }

// ScopeInputs returns the inputs with their schemas compiled.
func (c *Capability) ScopeInputs() []scope.Input { return c.scopeInputs }

// OutputSchema returns the compiled schema of the result, or nil if there is none.
func (c *Capability) OutputSchema() *scope.Schema { return c.outputSchema }

// Input returns the input of the given context type, or nil.
func (c *Capability) Input(contextType string) *InputType {
	for i := range c.Inputs {
		if c.Inputs[i].ContextType == contextType {
			return &c.Inputs[i]
		}
	}
	return nil
}

// SameMajor reports whether two schema versions agree up to their first dot.
func SameMajor(a, b string) bool {
	majorA, _, _ := strings.Cut(a, ".")
	majorB, _, _ := strings.Cut(b, ".")
	return majorA == majorB
}
