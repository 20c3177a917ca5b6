package manifest

import (
	"imdp/internal/protocol"
)

// Request starts a REQUEST or VERIFY with what the capability needs of an originator (RFC 8.3).
func (c *Capability) Request(kind protocol.MessageType) *protocol.Request {
	return &protocol.Request{
		Envelope: protocol.NewEnvelope(
			kind,
		),
		CapabilityID: c.ID,
		MaxTokens:    c.MaxTokens,
		Models:       c.Models,
		ConsentTier:  c.ConsentTier,
	}
}

// CheckOutcome holds an outcome to the capability's output type; the delegate and the originator each do. One that
// does not fit becomes FAILED/RESULT_INVALID and keeps its tokens, which were spent all the same.
func (c *Capability) CheckOutcome(o protocol.Outcome, maxNesting int) protocol.Outcome {
	o.Error = o.Error.Bounded()
	if o.Status == protocol.StatusRejected && o.Tokens == nil {
		o.Tokens = &protocol.Tokens{}
	}
	if o.Result != nil && o.Result.Data == nil {
		o.Result = nil
	}
	if fault := c.resultFault(o, maxNesting); fault != nil {
		fault.Code = protocol.CodeResultInvalid
		o.Status, o.Result, o.Error = protocol.StatusFailed, nil, fault
	}
	return o
}

func (c *Capability) resultFault(o protocol.Outcome, maxNesting int) *protocol.Error {
	result, output := o.Result, c.Output
	switch {
	case result == nil && o.Status == protocol.StatusSuccess:
		return protocol.Invalid("/data", `is missing: a SUCCESS must wrap its result, as in {"data": {...}}`)
	case result == nil:
		return nil
	case result.ContextType != output.ContextType:
		return protocol.Invalid("/result/context_type", "must be %s, as the manifest says", output.ContextType)
	case !SameMajor(result.SchemaVersion, output.SchemaVersion):
		return protocol.Invalid(
			"/result/schema_version",
			"must have the same major version as %s",
			output.SchemaVersion,
		)
	}
	if err := result.Data.CheckNesting("data", maxNesting, 0); err != nil {
		return err
	}
	if details := c.OutputSchema().Validate(result.Data, "/data"); len(details) > 0 {
		return &protocol.Error{Message: "data does not match the schema of " + output.ContextType, Details: details}
	}
	return nil
}
