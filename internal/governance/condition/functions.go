package condition

import (
	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types/ref"
)

// prefix begins the name of each function that rewrite puts in. No condition can spell such a name.
const prefix = "@strict "

const (
	inName        = prefix + "in"
	inMapName     = prefix + "in a map"
	loopName      = prefix + "a loop"
	anyLoopName   = prefix + "a loop over items or keys"
	mapName       = prefix + "a map"
	doubleName    = prefix + "double"
	wallClockName = prefix + "a time zone"
	keysName      = "keys"
)

// operator replaces one of CEL's operators.
type operator struct {
	// replaces is CEL's name for the operator.
	replaces string
	name     string
	apply    func(a, b ref.Val) ref.Val
}

func ordering(test func(sign int) bool) func(a, b ref.Val) ref.Val {
	return func(a, b ref.Val) ref.Val { return order(a, b, test) }
}

var (
	equalities = []operator{
		{operators.Equals, prefix + "==", equal},
		{operators.NotEquals, prefix + "!=", notEqual},
	}
	orderings = []operator{
		{operators.Less, prefix + "<", ordering(func(sign int) bool { return sign < 0 })},
		{operators.LessEquals, prefix + "<=", ordering(func(sign int) bool { return sign <= 0 })},
		{operators.Greater, prefix + ">", ordering(func(sign int) bool { return sign > 0 })},
		{operators.GreaterEquals, prefix + ">=", ordering(func(sign int) bool { return sign >= 0 })},
	}
	addition   = operator{operators.Add, prefix + "+", add}
	arithmetic = []operator{
		addition,
		{operators.Subtract, prefix + "-", subtract},
		{operators.Multiply, prefix + "*", multiply},
		{operators.Divide, prefix + "/", divide},
	}
)

// findOperator returns the operator that has, or replaces, a name. It is nil if the group has none.
func findOperator(group []operator, name string) *operator {
	for i := range group {
		if group[i].replaces == name || group[i].name == name {
			return &group[i]
		}
	}
	return nil
}

// functions declares what this package adds to CEL. Each function checks the types of its arguments itself.
func functions() []cel.EnvOption {
	item, key := cel.TypeParamType("T"), cel.TypeParamType("K")
	list, object := cel.ListType(item), cel.MapType(key, item)
	options := []cel.EnvOption{
		binary(inName, cel.DynType, cel.DynType, cel.BoolType, contains),
		binary(inMapName, key, object, cel.BoolType, inMap),
		binary(wallClockName, cel.TimestampType, cel.StringType, cel.TimestampType, wallClock),
		unary(loopName, list, requireList),
		unary(anyLoopName, list, itemsOrKeys),
		unary(doubleName, item, widenDouble),
		unary(mapName, object, makeStrict),
		cel.Function(keysName,
			cel.MemberOverload(keysName, []*cel.Type{cel.MapType(cel.StringType, item)}, cel.ListType(cel.StringType)),
			cel.SingletonUnaryBinding(sortedKeys)),
	}
	for _, group := range [][]operator{equalities, orderings} {
		for _, op := range group {
			options = append(options, binary(op.name, cel.DynType, cel.DynType, cel.BoolType, op.apply))
		}
	}
	for _, op := range arithmetic {
		options = append(options, binary(op.name, cel.DynType, cel.DynType, cel.DynType, op.apply))
	}
	return options
}

func unary(name string, t *cel.Type, apply func(ref.Val) ref.Val) cel.EnvOption {
	return cel.Function(name, cel.Overload(name, []*cel.Type{t}, t), cel.SingletonUnaryBinding(apply))
}

func binary(name string, a, b, result *cel.Type, apply func(a, b ref.Val) ref.Val) cel.EnvOption {
	return cel.Function(name, cel.Overload(name, []*cel.Type{a, b}, result), cel.SingletonBinaryBinding(apply))
}
