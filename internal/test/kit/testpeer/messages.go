package testpeer

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Object is a JSON object without a type, so that a test can make any message, right or wrong.
type Object map[string]any

// Raw is JSON text that goes into an Object as it is.
type Raw = jsontext.Value

// Parse reads an object, and returns nil for anything else.
func Parse(text []byte) Object {
	var o Object
	if json.Unmarshal(text, &o, jsontext.AllowInvalidUTF8(true)) != nil {
		return nil
	}
	return o
}

// Encode returns nil, a string or a []byte as it is, and anything else as JSON.
func Encode(body any) []byte {
	switch body := body.(type) {
	case nil:
		return nil
	case string:
		return []byte(body)
	case []byte:
		return body
	}
	text, err := json.Marshal(body, json.Deterministic(true), jsontext.PreserveRawStrings(true),
		jsontext.AllowInvalidUTF8(true))
	if err != nil {
		panic(err)
	}
	return text
}

// Get follows a path such as "error.details.0.path" through parsed JSON, and returns nil if nothing is there.
func (o Object) Get(path string) any {
	var at any = map[string]any(o)
	for step := range strings.SplitSeq(path, ".") {
		object, _ := at.(map[string]any)
		list, _ := at.([]any)
		if i, err := strconv.Atoi(step); err == nil && i < len(list) {
			at = list[i]
		} else {
			at = object[step]
		}
	}
	return at
}

// Text returns the string at a path, or "".
func (o Object) Text(path string) string {
	text, _ := o.Get(path).(string)
	return text
}

// Int returns the number at a path, or 0.
func (o Object) Int(path string) int {
	number, _ := o.Get(path).(float64)
	return int(number)
}

// List returns the objects of the array at a path.
func (o Object) List(path string) []Object {
	items, _ := o.Get(path).([]any)
	list := make([]Object, len(items))
	for i, item := range items {
		list[i], _ = item.(map[string]any)
	}
	return list
}

// ID returns the object's delegation_id.
func (o Object) ID() string { return o.Text("delegation_id") }

// With returns a copy with one member set.
func (o Object) With(name string, value any) Object {
	changed := maps.Clone(o)
	changed[name] = value
	return changed
}

// Without returns a copy that lacks one member.
func (o Object) Without(name string) Object {
	changed := maps.Clone(o)
	delete(changed, name)
	return changed
}

// Envelope starts a message about a delegation. A CANCEL needs no other fields.
func Envelope(kind, id string) Object {
	return Object{"protocol_version": "1", "message_type": kind, "delegation_id": id}
}

// NewID makes the id of a root delegation.
func NewID() string { return fmt.Sprintf("del-%d-%s", time.Now().UnixMilli(), rand.Text()[:10]) }

// NewDelegate makes a DELEGATE of depth 1 (RFC 6.2). The payload is JSON text, keyed by context type.
func (p *Peer) NewDelegate(delegate, capabilityID, payload string) Object {
	sources := []Object{}
	for _, contextType := range slices.Sorted(maps.Keys(Parse([]byte(payload)))) {
		sources = append(sources, Object{"provider": p.ID, "context_type": contextType, "schema_version": "1.0"})
	}
	return Object{
		"protocol_version": "1", "message_type": Delegate, "delegation_id": NewID(),
		"originator": p.ID, "delegate": delegate, "capability_id": capabilityID, "delegation_depth": 1,
		"max_execution_seconds": 120, "timeout_seconds": 120, "callback_url": p.URL + paths[Result],
		"context": Object{"assembled_by": p.ID, "acp_sources": sources, "payload": Raw(payload)},
	}
}

// RequestFor makes the REQUEST that goes before a DELEGATE.
func RequestFor(delegate Object) Object {
	contextTypes := []string{}
	for _, source := range Parse(Encode(delegate)).List("context.acp_sources") {
		contextTypes = append(contextTypes, source.Text("context_type"))
	}
	return Object{
		"protocol_version": "1",
		"message_type":     Request,
		"delegation_id":    delegate.ID(),
		"app_id":           delegate["originator"],
		"delegate":         delegate["delegate"],
		"capability_id":    delegate["capability_id"],
		"context_types":    contextTypes,
		"timeout_seconds":  delegate["timeout_seconds"],
		"consent_tier":     0,
	}
}

// VerifyFor makes the VERIFY for a DELEGATE that the peer has received. The digest covers the payload as it was sent.
func VerifyFor(delegate Message) Object {
	var sent struct {
		Context struct {
			Payload Raw `json:"payload"`
		} `json:"context"`
	}
	if err := json.Unmarshal(delegate.Body, &sent); err != nil {
		panic(err)
	}
	digest := fmt.Sprintf("%x", sha256.Sum256(sent.Context.Payload))
	return RequestFor(delegate.JSON()).With("message_type", Verify).With("context_sha256", digest)
}

// Success makes the full DELEGATE_RESULT (RFC 6.3) that answers a DELEGATE. It reports 30 tokens.
func Success(delegate Object, data string) Object {
	return Object{
		"protocol_version": "1",
		"message_type":     Result,
		"delegation_id":    delegate.ID(),
		"delegate":         delegate["delegate"],
		"originator":       delegate["originator"],
		"capability_id":    delegate["capability_id"],
		"status":           "SUCCESS",
		"duration_ms":      250,
		"sub_delegations":  []Object{},
		"result":           Object{"context_type": "output", "schema_version": "1.0", "data": Raw(data)},
		"tokens":           Object{"input_tokens": 20, "output_tokens": 10, "total_tokens": 30},
	}
}

// Failure makes the short form of DELEGATE_RESULT (RFC 6.3), with an error that is not retryable.
func Failure(id, status, code string) Object {
	return Envelope(Result, id).With("status", status).
		With("error", Object{"code": code, "message": "the test peer says so", "retryable": false})
}

// Manifest makes the answer to a capability query. Each capability goes from `input` to `output`.
func Manifest(appID string, capabilityIDs ...string) Object {
	capabilities := []Object{}
	for _, id := range capabilityIDs {
		capabilities = append(capabilities, Object{
			"capability_id":       id,
			"input_context_types": []Object{{"context_type": "input", "schema_version": "1.0"}},
			"output_context_type": Object{"context_type": "output", "schema_version": "1.0"},
		})
	}
	return Object{
		"protocol_version": "1",
		"message_type":     "CAPABILITY_MANIFEST",
		"app_id":           appID,
		"capabilities":     capabilities,
	}
}
