package manifest

import (
	"slices"

	"imdp/internal/capability/scope"
	"imdp/internal/protocol"
)

// AnswerInput returns the input by which the answer to a question is pruned and validated. The schema is a peer's or an
// agent's, so it is compiled within the limits of a manifest. Nil stands for a question without one.
func AnswerInput(schema protocol.Raw) (scope.Input, *protocol.Error) {
	input := scope.Input{Type: protocol.AnswerType, Required: true}
	if schema == nil {
		return input, nil
	}
	var err error
	if input.Schema, err = newCompiler().Input(schema); err != nil {
		return input, protocol.Invalid("/question/schema", "%s", protocol.Label(err.Error()))
	}
	return input, nil
}

// InputsWith returns the capability's inputs, followed by that of an answer.
func (c *Capability) InputsWith(answer scope.Input) []scope.Input {
	return append(slices.Clip(c.scopeInputs), answer)
}

// SchemaVersion returns the version of one of the capability's inputs, or of an answer.
func (c *Capability) SchemaVersion(contextType string) string {
	if input := c.Input(contextType); input != nil {
		return input.SchemaVersion
	}
	return defaultSchemaVersion
}

// HasFact reports whether a delegation of the capability can have the fact.
func (c *Capability) HasFact(name string) bool {
	_, declared := c.Facts[name]
	return declared || name == protocol.AnswerFact && len(c.Facts) > 0
}

// checkQuestion is CheckOutcome for an outcome that ends with a question. Such an outcome has no result.
func checkQuestion(o protocol.Outcome) protocol.Outcome {
	o.Result = nil
	o.Question = new(*o.Question)
	fault := o.Question.Validate()
	if fault == nil {
		_, fault = AnswerInput(o.Question.Schema)
	}
	if fault != nil {
		fault.Code = protocol.CodeResultInvalid
		o.Error = fault.Bounded()
		o.Question = nil
	}
	return o
}
