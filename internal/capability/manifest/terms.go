package manifest

import "imdp/internal/protocol"

// Request starts a REQUEST or VERIFY with what the capability needs of an originator (RFC 8.3).
func (c *Capability) Request(kind protocol.MessageType) *protocol.Request {
	return &protocol.Request{
		Envelope:     protocol.NewEnvelope(kind),
		CapabilityID: c.ID,
		MaxTokens:    c.MaxTokens,
		Models:       c.Models,
		ConsentTier:  c.ConsentTier,
		InputsSHA256: c.InputsSHA256,
	}
}

// CheckOutcome checks an outcome against the capability's output type. The delegate and the originator both call it.
// An outcome that does not fit becomes FAILED with the code RESULT_INVALID. It keeps its tokens, which were spent.
//
// A SUCCESS without data has the data null, so it passes only if the output schema allows null or there is none.
func (c *Capability) CheckOutcome(o protocol.Outcome, maxNesting int) protocol.Outcome {
	o.Error = o.Error.Bounded()
	o.Tokens = o.Tokens.Reported()
	if o.Question != nil && protocol.IsQuestion(o.Status, o.ErrorCode()) {
		return checkQuestion(o)
	}
	o.Question = nil
	if o.Result == nil || o.Result.Data == nil || string(o.Result.Data) == "null" {
		o.Result = nil
		if o.Status != protocol.StatusSuccess {
			return o
		}
		o.Result = c.Result(protocol.Raw("null"))
	}
	if fault := c.resultFault(o.Result, maxNesting); fault != nil {
		fault.Code = protocol.CodeResultInvalid
		o.Status = protocol.StatusFailed
		o.Result = nil
		o.Error = fault.Bounded()
	}
	return o
}

// Result wraps an agent's data in the capability's output type.
func (c *Capability) Result(data protocol.Raw) *protocol.Result {
	return &protocol.Result{ContextType: c.Output.ContextType, SchemaVersion: c.Output.SchemaVersion, Data: data}
}

func (c *Capability) resultFault(result *protocol.Result, maxNesting int) *protocol.Error {
	output := c.Output
	switch {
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
	details := c.OutputSchema().Validate(result.Data, "/data")
	switch {
	case len(details) == 0:
		return nil
	case string(result.Data) == "null":
		return protocol.Invalid("/data", `is missing: a SUCCESS must wrap its result, as in {"data": {...}}`)
	}
	return &protocol.Error{Message: "data does not match the schema of " + output.ContextType, Details: details}
}
