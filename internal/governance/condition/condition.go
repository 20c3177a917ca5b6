// Package condition compiles and evaluates the conditions of a policy, which are written in CEL. It does no I/O, apart
// from loading time zones.
//
// A condition is true, false or an error, and the policy denies on an error. In plain CEL, a value of the wrong type
// often gives false: "900" == 900 is false, and so would pass a `deny`. So rewrite.go replaces the operators that are
// this lenient with those of compare.go. CEL's && and || are kept. They ignore an error only when the other operand
// decides the result alone, so no value in the place of the faulty one could have changed it.
package condition

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/types"

	"imdp/internal/protocol"
)

const (
	maxLength = 16 << 10
	// maxRegexSize is the most instructions in a compiled regular expression.
	maxRegexSize = 2000
)

// environment is built by the first Compile, so a sidecar does not pay for it.
var environment = sync.OnceValues(func() (*cel.Env, error) {
	options := []cel.EnvOption{
		// Version 3 adds hasValue(x), which compares as leniently as CEL's own ==.
		cel.OptionalTypes(cel.OptionalTypesVersion(2)),
		// Without this, has(facts.order.id) is false if the order is a string.
		cel.EnableErrorOnBadPresenceTest(true),
		cel.ParserExpressionSizeLimit(maxLength),
		cel.RegexProgramSizeLimit(maxRegexSize),
		cel.ASTValidators(cel.ValidateDurationLiterals(), cel.ValidateTimestampLiterals(), cel.ValidateRegexLiterals()),
	}
	for _, v := range variables {
		options = append(options, cel.Variable(v.name, v.celType()))
	}
	return cel.NewEnv(append(options, functions()...)...)
})

// Condition is a compiled condition. It never changes, so it is safe to share.
type Condition struct {
	text    string
	program cel.Program
	// metered says that the cost is counted while it runs. That doubles the time, so cheap conditions go without.
	metered bool
	reads   reads
}

// CompileError says why a condition is refused.
type CompileError struct {
	// Offset is the number of characters in the condition before the mistake.
	Offset  int
	Message string
}

// Compile checks a condition, and prepares it for evaluation.
func Compile(text string) (*Condition, *CompileError) {
	env, err := environment()
	if err != nil {
		return nil, &CompileError{Message: err.Error()}
	}
	parsed, issues := env.Parse(text)
	if issues.Err() != nil {
		return nil, firstIssue(text, issues)
	}
	c := &Condition{text: protocol.Label(strings.Join(strings.Fields(text), " ")), reads: findReads(parsed.NativeRep())}
	if fault := rewrite(parsed.NativeRep()); fault != nil {
		return nil, fault
	}
	checked, issues := env.Check(parsed)
	if issues.Err() != nil {
		return nil, firstIssue(text, issues)
	}
	if fault := checkTypes(checked.NativeRep()); fault != nil {
		return nil, fault
	}
	var fault *CompileError
	if c.metered, fault = checkCost(env, checked); fault != nil {
		return nil, fault
	}
	options := []cel.ProgramOption{cel.EvalOptions(cel.OptOptimize)}
	if c.metered {
		options = append(options, cel.CostTracking(costs{}), cel.CostLimit(maxRequestCost))
	}
	if c.program, err = env.Program(checked, options...); err != nil {
		return nil, &CompileError{Message: "does not compile: " + err.Error()}
	}
	return c, nil
}

func firstIssue(text string, issues *cel.Issues) *CompileError {
	first := issues.Errors()[0]
	message := strings.Replace(first.Message, "'"+prefix, "'", 1)
	message, _, _ = strings.Cut(message, " (in container")
	if name, ok := strings.CutPrefix(message, "undeclared reference to "); ok {
		message = name + " is not a function or a whole variable; the variables are " + variableNames()
	}
	offset := max(first.Location.Column(), 0)
	lines := strings.SplitAfter(text, "\n")
	for _, line := range lines[:min(max(first.Location.Line()-1, 0), len(lines))] {
		offset += len([]rune(line))
	}
	return &CompileError{Offset: offset, Message: "does not compile: " + message}
}

// faultAt returns an error at the place of a part of the condition.
func faultAt(tree *ast.AST, e ast.Expr, format string, args ...any) *CompileError {
	place, _ := tree.SourceInfo().GetOffsetRange(e.ID())
	return &CompileError{Offset: int(place.Start), Message: fmt.Sprintf(format, args...)}
}

// String returns the condition as one short line.
func (c *Condition) String() string { return c.text }

// Facts lists the facts that the condition names.
func (c *Condition) Facts() []Fact { return c.reads.facts }

// ReadsLabels reports whether the condition names the labels of an app.
func (c *Condition) ReadsLabels() bool {
	return c.Reads("originator.labels", "sender.labels", "delegate.labels")
}

// ReadsTime reports whether the condition names `now`.
func (c *Condition) ReadsTime() bool { return c.reads.now }

// Reads reports whether the condition names one of the given variables. Each must have a dot, as user.verified has.
func (c *Condition) Reads(variables ...string) bool {
	return slices.ContainsFunc(c.reads.variables, func(name string) bool { return slices.Contains(variables, name) })
}

// Eval evaluates the condition. The error says why that was not possible, and never quotes a fact or a claim.
func (c *Condition) Eval(e *Evaluation) (bool, error) {
	frame := &e.plain
	if c.metered {
		frame = &e.metered
	}
	value, _, err := c.program.Eval(frame)
	if err != nil {
		return false, c.explain(err)
	}
	result, ok := value.(types.Bool)
	if !ok {
		return false, cause("its result is not true or false")
	}
	return bool(result), nil
}

// cause is an error that is safe to show and to keep for ever, because it holds no value from the request.
type cause string

func (c cause) Error() string { return string(c) }

func failure(format string, args ...any) *types.Err {
	return types.WrapErr(cause(fmt.Sprintf(format, args...))).(*types.Err)
}

// explain replaces an error of CEL's own, which may quote a value, by a cause.
func (c *Condition) explain(err error) cause {
	if known, ok := errors.AsType[cause](err); ok {
		return known
	}
	message := err.Error()
	if key, ok := strings.CutPrefix(message, "no such key: "); ok {
		if paths := c.reads.paths[key]; paths != nil {
			return cause(strings.Join(paths, " or ") + " is missing")
		}
		return "a key is missing"
	}
	switch {
	case strings.HasPrefix(message, "operation cancelled"):
		return "the conditions of this request are too costly on its values"
	case strings.HasPrefix(message, "no such overload"):
		return "a value has the wrong type"
	case strings.HasPrefix(message, "index out of bounds"):
		return "a list is too short"
	}
	return "a value cannot be converted or used as it asks"
}
