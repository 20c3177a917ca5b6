package condition

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

func mismatch(a, b kind) ref.Val { return failure("%s is compared with %s", a, b) }

// equal is ==. Values of different kinds are an error, also inside lists and objects.
func equal(a, b ref.Val) ref.Val {
	k := kindOf(a)
	switch {
	case k != kindOf(b):
		return mismatch(k, kindOf(b))
	case k == kindNumber:
		return order(a, b, func(sign int) bool { return sign == 0 })
	case a == anyNumber || b == anyNumber:
		return types.Bool(isNumberType(a) && isNumberType(b))
	case k == kindList:
		return equalLists(a.(traits.Lister), b.(traits.Lister))
	case k == kindMap:
		return equalMaps(a.(traits.Mapper), b.(traits.Mapper))
	case k == kindOptional && a.(*types.Optional).HasValue() && b.(*types.Optional).HasValue():
		return equal(a.(*types.Optional).GetValue(), b.(*types.Optional).GetValue())
	}
	return a.Equal(b)
}

// anyNumber is what the word double stands for. A whole fact is an int, and `type(facts.x) == double && facts.x > 500`
// must not be false for it.
var anyNumber ref.Val = types.NewOpaqueType("double")

func widenDouble(v ref.Val) ref.Val {
	if v == types.DoubleType {
		return anyNumber
	}
	return v
}

func isNumberType(v ref.Val) bool {
	t, ok := v.(*types.Type)
	return ok && (v == anyNumber || kindOfType(t) == kindNumber)
}

func notEqual(a, b ref.Val) ref.Val {
	result := equal(a, b)
	if same, ok := result.(types.Bool); ok {
		return !same
	}
	return result
}

func equalLists(a, b traits.Lister) ref.Val {
	if a.Size() != b.Size() {
		return types.False
	}
	var result ref.Val = types.True
	for i := range a.Size().(types.Int) {
		result = both(result, equal(a.Get(i), b.Get(i)))
	}
	return result
}

func equalMaps(a, b traits.Mapper) ref.Val {
	if a.Size() != b.Size() {
		return types.False
	}
	var result ref.Val = types.True
	for _, key := range keysOf(a) {
		switch other, found := b.Find(key); {
		case found:
			result = both(result, equal(a.Get(key), other))
		case types.IsError(other):
			return other
		default:
			result = both(result, types.False)
		}
	}
	return result
}

// both is true if a and b are. If either is an error, it is that error.
func both(a, b ref.Val) ref.Val {
	if types.IsError(a) || b == types.True {
		return a
	}
	return b
}

// contains is `in`.
func contains(value, container ref.Val) ref.Val {
	switch items := container.(type) {
	case traits.Lister:
		return inList(value, items)
	case traits.Mapper:
		return inObject(value, items)
	}
	return failure("a list or an object is needed, and the value is %s", kindOf(container))
}

// inList is the same as comparing with each item, and joining the results by ||.
func inList(value ref.Val, items traits.Lister) ref.Val {
	var result ref.Val = types.False
	for i := range items.Size().(types.Int) {
		same := equal(value, items.Get(i))
		if same == types.True {
			return same
		}
		if result == types.False {
			result = same
		}
	}
	return result
}

// inObject is inMap for a value that the author may have taken for a list. Many agents read {"0": "x"} as ["x"], so
// it must not seem to have no "x".
func inObject(key ref.Val, object traits.Mapper) ref.Val {
	found := inMap(key, object)
	if found == types.False && slices.ContainsFunc(keysOf(object), func(other ref.Val) bool {
		return equal(key, object.Get(other)) == types.True
	}) {
		return failure("`in` finds a value of an object, and no such key; use has() or keys() if a key is meant")
	}
	return found
}

// inMap is `in` for an operand that is certain to be a map.
func inMap(key, m ref.Val) ref.Val {
	value, found := m.(traits.Mapper).Find(key)
	if !found && types.IsError(value) {
		return value
	}
	return types.Bool(found)
}

// order applies test to the sign of a minus b.
func order(a, b ref.Val, test func(sign int) bool) ref.Val {
	k := kindOf(a)
	if k != kindOf(b) {
		return mismatch(k, kindOf(b))
	}
	if k == kindNumber {
		sign, ok := compareNumbers(a, b)
		if !ok {
			return notFinite()
		}
		return types.Bool(test(sign))
	}
	if isQuotedNumber(a) || isQuotedNumber(b) {
		// As text, "1000" comes before "900".
		return failure("a number in quotes is put in order; convert it with double()")
	}
	comparer, ok := a.(traits.Comparer)
	if !ok {
		return failure("%s has no order", k)
	}
	return types.Bool(test(int(comparer.Compare(b).(types.Int))))
}

func isQuotedNumber(v ref.Val) bool {
	text, ok := v.(types.String)
	if !ok {
		return false
	}
	_, err := strconv.ParseFloat(strings.TrimSpace(string(text)), 64)
	return !errors.Is(err, strconv.ErrSyntax)
}

// compareNumbers compares decimal values. CEL would round a large integer to a double first. It fails for NaN and the
// infinities.
func compareNumbers(a, b ref.Val) (sign int, ok bool) {
	x, xIsInt := a.(types.Int)
	y, yIsInt := b.(types.Int)
	if xIsInt && yIsInt {
		return cmp.Compare(x, y), true
	}
	floatA, aIsSmall := smallFloat(a)
	floatB, bIsSmall := smallFloat(b)
	if aIsSmall && bIsSmall {
		return cmp.Compare(floatA, floatB), true
	}
	exactA, exactB := decimalValue(a), decimalValue(b)
	if exactA == nil || exactB == nil {
		return 0, false
	}
	return exactA.Cmp(exactB), true
}

// smallFloat converts a number within the range where a double holds every integer.
func smallFloat(v ref.Val) (value float64, ok bool) {
	const limit = 1 << 53
	switch n := v.(type) {
	case types.Int:
		value = float64(n)
	case types.Double:
		value = float64(n)
	default:
		return 0, false
	}
	return value, -limit < value && value < limit
}
