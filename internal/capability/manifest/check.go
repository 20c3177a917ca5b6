package manifest

import (
	"fmt"
	"math"

	"imdp/internal/capability/scope"
	"imdp/internal/protocol"
)

const (
	defaultSchemaVersion    = "1.0"
	defaultExecutionSeconds = 120
	defaultConcurrency      = 64
	defaultQueue            = 10_000

	maxCapabilities = 1024
	maxNumber       = math.MaxInt32
	digestLength    = 32

	// maxSchemaMemory bounds the compiled schemas of one manifest together, because a peer chooses them.
	maxSchemaMemory = 64 << 20
)

func newCompiler() *scope.Compiler { return &scope.Compiler{MaxMemory: maxSchemaMemory} }

// fault is a broken rule. Its path is a JSON Pointer into the capability.
type fault struct{ path, message string }

type faults []fault

func (f *faults) require(ok bool, path, format string, args ...any) {
	if !ok {
		*f = append(*f, fault{path, fmt.Sprintf(format, args...)})
	}
}

func (f *faults) name(name, path string) {
	f.require(protocol.ValidName(name), path, "must be %s", protocol.NameRule)
}

func (f *faults) label(label, path string) {
	f.require(label != "" && protocol.ValidLabel(label), path, "must be %s, and not empty", protocol.LabelRule)
}

func (f *faults) within(n, least, most int64, path string) {
	f.require(least <= n && n <= most, path, "must be a whole number from %d to %d", least, most)
}

func (f *faults) schema(schema protocol.Raw, compile func([]byte) (*scope.Schema, error), path string) *scope.Schema {
	if schema == nil {
		return nil
	}
	compiled, err := compile(schema)
	f.require(err == nil, path, "%v", err)
	return compiled
}

func (f *faults) listLength(length int, path string) {
	f.require(length <= protocol.MaxListLength, path, "has more than the limit of %d items", protocol.MaxListLength)
}

// checkAndCompile applies the rules that hold both for the app's own capabilities and for a peer's. It also compiles
// the schemas and computes the contract, so that no delegation has to.
func (c *Capability) checkAndCompile(compiler *scope.Compiler) faults {
	var f faults
	memoryBefore := compiler.Memory()
	f.name(c.ID, "/capability_id")
	f.within(int64(c.MaxExecutionSeconds), 1, protocol.MaxTimeoutSeconds, "/max_execution_seconds")
	f.within(int64(c.HeartbeatSeconds), 0, protocol.MaxTimeoutSeconds, "/heartbeat_seconds")
	f.within(int64(c.ConsentTier), 0, maxNumber, "/consent_tier")
	f.within(int64(c.MaxConcurrency), 1, maxNumber, "/max_concurrency")
	f.within(int64(c.MaxQueue), 1, maxNumber, "/max_queue")
	if c.MaxTokens != nil {
		f.within(*c.MaxTokens, 0, protocol.MaxTokenCount, "/max_tokens")
	}
	f.listLength(len(c.Models), "/models")
	f.listLength(len(c.Inputs), "/input_context_types")
	if max(len(c.Models), len(c.Inputs)) > protocol.MaxListLength {
		return f
	}
	for i, model := range c.Models {
		f.label(model, fmt.Sprintf("/models/%d", i))
	}
	for i := range c.Inputs {
		input := &c.Inputs[i]
		path := fmt.Sprintf("/input_context_types/%d", i)
		f.name(input.ContextType, path+"/context_type")
		f.require(c.Input(input.ContextType) == input, path+"/context_type", "is listed twice; keep one")
		f.require(input.ContextType != protocol.AnswerType, path+"/context_type",
			"is reserved for the answers to questions; choose another name")
		f.label(input.SchemaVersion, path+"/schema_version")
		c.scopeInputs = append(c.scopeInputs, scope.Input{
			Type:     input.ContextType,
			Required: input.Required,
			Schema:   f.schema(input.Schema, compiler.Input, path+"/schema"),
		})
	}
	f.name(c.Output.ContextType, "/output_context_type/context_type")
	f.label(c.Output.SchemaVersion, "/output_context_type/schema_version")
	c.outputSchema = f.schema(c.Output.Schema, compiler.Output, "/output_context_type/schema")
	c.compileFacts(&f)
	c.schemaMemory = compiler.Memory() - memoryBefore
	if len(f) == 0 {
		c.InputsSHA256 = c.inputsDigest()
		c.document = protocol.Marshal(c)
		c.digest = protocol.Raw(c.document).SHA256()[:digestLength]
	}
	return f
}
