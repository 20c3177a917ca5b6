package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"imdp/internal/protocol"
)

// document is the body of CAPABILITY_MANIFEST. Capabilities stay raw, so that each can fail alone.
type document struct {
	protocol.Envelope
	AppID        string                      `json:"app_id"`
	Capabilities protocol.List[protocol.Raw] `json:"capabilities"`
}

// Document is the answer to a capability query: the manifest less `run`.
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
	if err := protocol.First(
		d.Expect(protocol.TypeCapabilityManifest),
		protocol.Require(d.AppID == appID, "/app_id", "must be "+appID),
		protocol.Require(
			len(d.Capabilities) <= maxCapabilities,
			"/capabilities",
			fmt.Sprintf("must have at most %d items", maxCapabilities),
		),
	); err != nil {
		return nil, err
	}
	ids, counts := make([]string, len(d.Capabilities)), map[string]int{}
	for i, raw := range d.Capabilities {
		var named struct {
			ID string `json:"capability_id"`
		}
		_ = protocol.Unmarshal(raw, &named) // Without an id, nobody can ask for it.
		ids[i] = named.ID
		counts[named.ID]++
	}
	m := newManifest()
	for i, id := range ids {
		if counts[id] > 1 {
			m.unusable[id] = errors.New("the manifest lists it twice")
		} else if c, err := ParseContract(d.Capabilities[i]); err != nil {
			m.unusable[id] = err
		} else {
			m.add(c)
		}
	}
	return m, nil
}

// ParseContract reads one capability's wire form. Unknown fields are ignored, and null is absent.
func ParseContract(document []byte) (*Capability, error) {
	// The outer fields hide those whose default is not their zero.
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
	// Schemas share memory with what is decoded, and outlive the caller's buffer.
	if err := protocol.Unmarshal(bytes.Clone(document), &wire); err != nil {
		return nil, err
	}
	c := &wire.Capability
	c.MaxExecutionSeconds = or(wire.MaxExecutionSeconds, defaultExecutionSeconds)
	c.MaxConcurrency = or(wire.MaxConcurrency, defaultConcurrency)
	c.MaxQueue = or(wire.MaxQueue, defaultQueue)
	c.Output.SchemaVersion = cmp.Or(c.Output.SchemaVersion, defaultSchemaVersion)
	for _, in := range wire.Inputs {
		in.InputType.Required, in.SchemaVersion = or(in.Required, true), cmp.Or(in.SchemaVersion, defaultSchemaVersion)
		c.Inputs = append(c.Inputs, in.InputType)
	}
	if f := c.seal(); len(f) > 0 {
		return nil, protocol.Invalid(f[0].path, "%s", protocol.Label(f[0].message))
	}
	return c, nil
}

func or[T any](given *T, absent T) T {
	if given == nil {
		return absent
	}
	return *given
}
