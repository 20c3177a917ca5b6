package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"imdp/internal/capability/scope"
	"imdp/internal/protocol"
)

// document is the body of CAPABILITY_MANIFEST. The capabilities stay raw, so that one bad one hides no other.
type document struct {
	protocol.Envelope
	AppID        string                      `json:"app_id"`
	Capabilities protocol.List[protocol.Raw] `json:"capabilities"`
}

// Document returns the answer to a capability query, which is the manifest without `run`.
func (m *Manifest) Document(appID string) []byte {
	d := document{Envelope: protocol.NewEnvelope(protocol.TypeCapabilityManifest), AppID: appID}
	if m != nil {
		for _, c := range m.Capabilities {
			d.Capabilities = append(d.Capabilities, c.document)
		}
	}
	return protocol.Marshal(d)
}

// Parse reads the document of the peer appID. A capability that breaks a rule is left out, and Unusable says why.
func Parse(body []byte, appID string) (*Manifest, error) {
	var d document
	if err := protocol.Unmarshal(body, &d); err != nil {
		return nil, err
	}
	tooMany := fmt.Sprintf("must have at most %d items", maxCapabilities)
	if err := protocol.First(
		d.Expect(protocol.TypeCapabilityManifest),
		protocol.Require(d.AppID == appID, "/app_id", "must be "+appID),
		protocol.Require(len(d.Capabilities) <= maxCapabilities, "/capabilities", tooMany),
	); err != nil {
		return nil, err
	}
	ids := make([]string, len(d.Capabilities))
	counts := map[string]int{}
	for i, raw := range d.Capabilities {
		var named struct {
			ID string `json:"capability_id"`
		}
		_ = protocol.Unmarshal(raw, &named) // If the id cannot be read, nobody can ask for the capability.
		ids[i] = named.ID
		counts[named.ID]++
	}
	m := newManifest()
	compiler := newCompiler()
	for i, id := range ids {
		if counts[id] > 1 {
			m.unusable[id] = errors.New("the manifest lists it twice")
		} else if c, err := parseCapability(d.Capabilities[i], compiler); err != nil {
			m.unusable[id] = err
		} else {
			m.add(c)
		}
	}
	return m, nil
}

// ParseContract reads one capability's wire form. Unknown fields are ignored, and null counts as absent.
func ParseContract(document []byte) (*Capability, error) {
	return parseCapability(document, newCompiler())
}

func parseCapability(document []byte, compiler *scope.Compiler) (*Capability, error) {
	// The pointer fields take the place of the embedded fields whose default is not zero.
	var wire struct {
		Capability
		Inputs protocol.List[struct {
			InputType
			Required *bool `json:"required"`
		}] `json:"input_context_types"`
		MaxExecutionSeconds *int `json:"max_execution_seconds"`
		MaxConcurrency      *int `json:"max_concurrency"`
		MaxQueue            *int `json:"max_queue"`
	}
	// The schemas share memory with the decoded bytes, so those must be a copy of the caller's buffer.
	if err := protocol.Unmarshal(bytes.Clone(document), &wire); err != nil {
		return nil, err
	}
	c := &wire.Capability
	c.MaxExecutionSeconds = valueOr(wire.MaxExecutionSeconds, defaultExecutionSeconds)
	c.MaxConcurrency = valueOr(wire.MaxConcurrency, defaultConcurrency)
	c.MaxQueue = valueOr(wire.MaxQueue, defaultQueue)
	c.Output.SchemaVersion = cmp.Or(c.Output.SchemaVersion, defaultSchemaVersion)
	for _, in := range wire.Inputs {
		in.InputType.Required = valueOr(in.Required, true)
		in.SchemaVersion = cmp.Or(in.SchemaVersion, defaultSchemaVersion)
		c.Inputs = append(c.Inputs, in.InputType)
	}
	if f := c.checkAndCompile(compiler); len(f) > 0 {
		return nil, protocol.Invalid(f[0].path, "%s", protocol.Label(f[0].message))
	}
	return c, nil
}

func valueOr[T any](given *T, absent T) T {
	if given == nil {
		return absent
	}
	return *given
}
