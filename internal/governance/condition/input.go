package condition

import (
	"strings"
	"time"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/interpreter"

	"imdp/internal/protocol"
)

// Input is what conditions see of one request.
type Input struct {
	Facts      protocol.Facts `json:"facts,omitzero"`
	User       User           `json:"user,omitzero"`
	Originator App            `json:"originator"`
	Sender     App            `json:"sender"`
	Delegate   App            `json:"delegate"`
	Capability Capability     `json:"capability"`
	// Depth is 1 for a root, and 2 for a sub-delegation.
	Depth int       `json:"depth"`
	Now   time.Time `json:"now"`
}

// User is the person for whom the work is done. The zero value means that there is none.
type User struct {
	ID       string `json:"id,omitzero"`
	Verified bool   `json:"verified,omitzero"`
	// Claims is the JSON object from a verified token, or nil.
	Claims protocol.Raw `json:"claims,omitzero"`
	// Erased says that there was a user whose id and claims are no longer known.
	Erased bool `json:"erased,omitzero"`
}

// App is one party of a delegation.
type App struct {
	ID     string            `json:"id"`
	Labels map[string]string `json:"labels,omitempty"`
	// Unlisted says that the directory does not have the app. Its labels are then unknown, rather than empty.
	Unlisted bool `json:"unlisted,omitzero"`
}

// Capability is the work that is asked for.
type Capability struct {
	ID string `json:"id"`
	// InputsSHA256 is "" if the sender stated none.
	InputsSHA256 string `json:"inputs_sha256,omitzero"`
}

// variable is a name that a condition may read. Declaring user.id, and not user, makes a misspelt field a mistake that
// is found when the policy loads.
type variable struct {
	name string
	// A variable with mapOf is a map from strings to that type. Any other has the type plain.
	plain, mapOf *types.Type
	value        func(*Input) ref.Val
}

func (v variable) celType() *types.Type {
	if v.mapOf != nil {
		return types.NewMapType(types.StringType, v.mapOf)
	}
	return v.plain
}

const (
	factsName  = "facts"
	claimsName = "user.claims"
	inputsName = "capability.inputs_sha256"
)

var variables = [...]variable{
	{name: factsName, mapOf: types.DynType, value: func(in *Input) ref.Val { return decodeObject([]byte(in.Facts)) }},
	{name: "user.id", plain: types.StringType, value: func(in *Input) ref.Val { return in.User.id() }},
	{
		name:  "user.verified",
		plain: types.BoolType,
		value: func(in *Input) ref.Val { return types.Bool(in.User.Verified) },
	},
	{name: claimsName, mapOf: types.DynType, value: func(in *Input) ref.Val { return in.User.claims() }},
	textVariable("originator.id", func(in *Input) string { return in.Originator.ID }),
	{
		name:  "originator.labels",
		mapOf: types.StringType,
		value: func(in *Input) ref.Val { return in.Originator.labels() },
	},
	textVariable("sender.id", func(in *Input) string { return in.Sender.ID }),
	{name: "sender.labels", mapOf: types.StringType, value: func(in *Input) ref.Val { return in.Sender.labels() }},
	textVariable("delegate.id", func(in *Input) string { return in.Delegate.ID }),
	{name: "delegate.labels", mapOf: types.StringType, value: func(in *Input) ref.Val { return in.Delegate.labels() }},
	textVariable("capability.id", func(in *Input) string { return in.Capability.ID }),
	{name: inputsName, plain: types.StringType, value: func(in *Input) ref.Val { return in.Capability.inputs() }},
	{name: "depth", plain: types.IntType, value: func(in *Input) ref.Val { return types.Int(in.Depth) }},
	{
		name:  "now",
		plain: types.TimestampType,
		value: func(in *Input) ref.Val { return types.Timestamp{Time: in.Now.UTC()} },
	},
}

func textVariable(name string, read func(*Input) string) variable {
	return variable{
		name:  name,
		plain: types.StringType,
		value: func(in *Input) ref.Val { return types.String(read(in)) },
	}
}

// findVariable returns the position of a variable, or -1.
func findVariable(name string) int {
	for i := range variables {
		if variables[i].name == name {
			return i
		}
	}
	return -1
}

func variableNames() string {
	names := make([]string, len(variables))
	for i, v := range variables {
		names[i] = v.name
	}
	return strings.Join(names, ", ")
}

func (u User) id() ref.Val {
	if u.Erased {
		return failure("the user has been erased")
	}
	return types.String(u.ID)
}

func (u User) claims() ref.Val {
	if u.Erased {
		return u.id()
	}
	return decodeObject(u.Claims)
}

func (a App) labels() ref.Val {
	if a.Unlisted {
		return failure("the directory does not list %s, so its labels are not known", a.ID)
	}
	return strictMap{types.NewStringStringMap(types.DefaultTypeAdapter, a.Labels), kindString}
}

func (c Capability) inputs() ref.Val {
	if c.InputsSHA256 == "" {
		return failure("the sender stated no inputs_sha256")
	}
	return types.String(strings.ToLower(c.InputsSHA256))
}

// Evaluation is the state that all the conditions of one request share: the values of the variables, each made when it
// is first read, and the cost so far. It is for one goroutine.
type Evaluation struct {
	activation activation
	// CEL keeps the cost in the frame, and counts it for every condition that runs there.
	plain, metered interpreter.ExecutionFrame
}

// NewEvaluation starts the evaluation of one request.
func NewEvaluation(in *Input) *Evaluation {
	e := &Evaluation{activation: activation{input: in}}
	e.plain.SetScope(&e.activation)
	e.metered.SetScope(&e.activation)
	return e
}

// ReadFacts reports whether a condition has read the facts or the digest of the inputs. Those are only the sender's
// word until the delegate confirms them.
func (e *Evaluation) ReadFacts() bool {
	values := &e.activation.values
	return values[findVariable(factsName)] != nil || values[findVariable(inputsName)] != nil
}

// activation gives CEL the values of the variables.
type activation struct {
	input  *Input
	values [len(variables)]ref.Val
}

func (a *activation) ResolveName(name string) (any, bool) {
	i := findVariable(name)
	if i < 0 {
		return nil, false
	}
	if a.values[i] == nil {
		a.values[i] = variables[i].value(a.input)
	}
	return a.values[i], true
}

func (a *activation) Parent() interpreter.Activation { return nil }
