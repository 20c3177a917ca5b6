package condition

import (
	"fmt"
	"slices"
	"strings"

	"cel.dev/cel-go/cel"
	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/cost"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"

	"imdp/internal/protocol"
)

// Costs are in CEL's units, of about one for each operation. Decisions are made one at a time, so a slow condition
// would delay every app.
const (
	// maxEstimatedCost is for one condition, on the largest facts. It allows a loop over a fact, but not two nested.
	maxEstimatedCost = 1_000_000
	// maxRequestCost is for all the metered conditions of one request, as they run.
	maxRequestCost = 100_000
	// maxUnmeteredCost is the highest estimate of a condition that has no loop and is not metered.
	maxUnmeteredCost = 1000

	// maxItems is the length of the longest list that fits into the facts.
	maxItems = protocol.MaxFactBytes / 2
	// smallSize is assumed for names, and for the items of a list, which cannot be both many and long.
	smallSize = 64
	// itemsPerUnit is how many items or characters this package's functions compare for one unit.
	itemsPerUnit = 8
	// arithmeticCost allows for the use of big.Rat.
	arithmeticCost = 20
)

// checkCost refuses a condition whose estimate is too high, and says whether it must be metered.
func checkCost(env *cel.Env, checked *cel.Ast) (metered bool, _ *CompileError) {
	estimate, err := env.EstimateCost(checked, costs{})
	if err != nil {
		return false, &CompileError{Message: "has no estimate of its cost: " + err.Error()}
	}
	loops := ast.MatchDescendants(ast.NavigateAST(checked.NativeRep()), ast.KindMatcher(ast.ComprehensionKind))
	var limit uint64 = maxEstimatedCost
	if !isFromRequest(checked.NativeRep().Expr()) {
		// This estimate is close, so the meter might stop every request.
		limit = maxRequestCost
	}
	// One loop is left to the meter. Its estimate assumes that every fact in it is the largest, which cannot be.
	if estimate.Max > limit && len(loops) != 1 {
		return false, &CompileError{Message: fmt.Sprintf(
			"is too costly: it may take %d steps, and the limit is %d; avoid a loop inside a loop",
			estimate.Max,
			limit,
		)}
	}
	return len(loops) > 0 || estimate.Max > maxUnmeteredCost, nil
}

// costs tells CEL the sizes of the variables and the costs of this package's functions.
type costs struct{}

func (costs) EstimateSize(node cost.AstNode) *cost.SizeEstimate {
	path := node.Path()
	if node.Expr() == nil && node.Type().Kind() == types.DynKind && len(path) > 2 {
		// CEL is asking how deeply the value is nested, and goes on for as long as it gets an answer.
		return nil
	}
	if k := kindOfType(node.Type()); !slices.Contains(sizedKinds, k) {
		return nil
	}
	size := cost.RangedSizeEstimate(0, smallSize)
	if node.Expr() != nil && isFromRequest(node.Expr()) {
		size = cost.RangedSizeEstimate(0, protocol.MaxFactBytes)
	}
	return &size
}

var sizedKinds = []kind{kindString, kindBytes, kindList, kindMap, kindOptional, kindUnknown}

// isFromRequest reports whether an expression names facts or claims, and so may be large.
func isFromRequest(e ast.Expr) (found bool) {
	ast.PreOrderVisit(e, ast.NewExprVisitor(func(part ast.Expr) {
		found = found || part.AsIdent() == factsName || part.AsIdent() == claimsName
	}))
	return found
}

func (c costs) EstimateCallCost(function, _ string, target *cost.AstNode, args []cost.AstNode) *cost.CallEstimate {
	if function == keysName {
		args = []cost.AstNode{*target}
	} else if !strings.HasPrefix(function, prefix) {
		return nil
	}
	first, last := c.largest(args[0]), c.largest(args[len(args)-1])
	size := cost.RangedSizeEstimate(0, cost.SafeAdd(first, last))
	if function != addition.name {
		size.Max = first
	}
	if function == keysName || (function == loopName || function == anyLoopName) && isFromRequest(args[0].Expr()) {
		size.Max = min(first, maxItems)
	}
	return &cost.CallEstimate{
		CostEstimate: cost.Estimate{Min: 1, Max: callCost(function, first, last)},
		ResultSize:   &size,
	}
}

// largest returns the most items or characters that a value can have.
func (c costs) largest(node cost.AstNode) uint64 {
	for _, size := range []*cost.SizeEstimate{node.ComputedSize(), c.EstimateSize(node)} {
		if size != nil && !size.IsUnknown() {
			return size.Max
		}
	}
	return 1
}

func (costs) CallCost(function, _ string, args []ref.Val, _ ref.Val) *uint64 {
	if function != keysName && !strings.HasPrefix(function, prefix) {
		return nil
	}
	return new(callCost(function, cost.ActualSize(args[0]), cost.ActualSize(args[len(args)-1])))
}

// callCost is the cost of one of this package's functions, given the sizes of its first and last arguments.
func callCost(function string, first, last uint64) uint64 {
	switch {
	case function == keysName || function == mapName:
		return 1 + first
	case function == inName:
		return 1 + min(last, maxItems)/itemsPerUnit
	case findOperator(equalities, function) != nil:
		return 1 + min(first, last)/itemsPerUnit
	case function == addition.name:
		return arithmeticCost + cost.SafeAdd(first, last)/itemsPerUnit
	case findOperator(arithmetic, function) != nil:
		return arithmeticCost
	}
	return 1
}
