package condition

import (
	"cmp"
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
)

// rewriter replaces what is lenient in a parsed condition by the functions of this package. The macros have been
// expanded by then, so it also reaches their bodies.
type rewriter struct {
	ast.ExprFactory
	tree   *ast.AST
	lastID int64
	fault  *CompileError
}

func rewrite(tree *ast.AST) *CompileError {
	r := &rewriter{ExprFactory: ast.NewExprFactory(), tree: tree, lastID: ast.MaxID(tree)}
	ast.PostOrderVisit(tree.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		switch e.Kind() {
		case ast.CallKind:
			r.call(e)
		case ast.ComprehensionKind:
			r.loop(e.AsComprehension())
		case ast.IdentKind:
			if e.AsIdent() == "double" {
				r.wrap(e, doubleName)
			}
		case ast.MapKind:
			r.wrap(e, mapName)
		case ast.StructKind:
			r.refuse(e, "does not compile: a condition cannot build a message")
		}
	}))
	return r.fault
}

func (r *rewriter) refuse(e ast.Expr, format string, args ...any) {
	r.fault = cmp.Or(r.fault, faultAt(r.tree, e, format, args...))
}

// wrap replaces e by a call whose first argument is e.
func (r *rewriter) wrap(e ast.Expr, function string, more ...ast.Expr) {
	r.lastID++
	inner := r.NewUnspecifiedExpr(r.lastID)
	inner.SetKindCase(e)
	place, _ := r.tree.SourceInfo().GetOffsetRange(e.ID())
	r.tree.SourceInfo().SetOffsetRange(inner.ID(), place)
	e.SetKindCase(r.NewCall(e.ID(), function, append([]ast.Expr{inner}, more...)...))
}

func (r *rewriter) call(e ast.Expr) {
	call := e.AsCall()
	if name := replacement(call); name != "" {
		e.SetKindCase(r.NewCall(e.ID(), name, call.Args()...))
		return
	}
	if !readsClock(call) || len(call.Args()) != 1 {
		return
	}
	zone := call.Args()[0]
	if name, ok := stringLiteral(zone); ok && !zoneOffset.MatchString(name) {
		if !loadZone(name) {
			r.refuse(zone, `names an unknown time zone; write it as in "Europe/Berlin" or "+02:00"`)
		}
		r.wrap(call.Target(), wallClockName, zone)
		e.SetKindCase(r.NewMemberCall(e.ID(), call.FunctionName(), call.Target()))
	}
}

// readsClock reports whether a call is of getHours, getDayOfWeek or the like.
func readsClock(call ast.CallExpr) bool {
	return call.IsMemberFunction() && strings.HasPrefix(call.FunctionName(), "get")
}

// replacement returns the function that takes the place of an operator, or "" if it stays.
func replacement(call ast.CallExpr) string {
	name, args := call.FunctionName(), call.Args()
	if name == operators.In {
		if isMap(args[1]) {
			return inMapName
		}
		return inName
	}
	// A comparison with the word null asks for the type, so any value may stand on the other side.
	if op := findOperator(equalities, name); op != nil && !hasLiteral(args, kindNull) {
		return op.name
	}
	// An author who writes a string there means the order of text. CEL refuses any other type on the other side.
	if op := findOperator(orderings, name); op != nil && !hasLiteral(args, kindString) {
		return op.name
	}
	op := findOperator(arithmetic, name)
	// The macros add to their result, which is a hidden variable, and CEL has a fast way to do that.
	if op == nil || strings.HasPrefix(args[0].AsIdent(), "@") || isInt(args[0]) && isInt(args[1]) {
		return ""
	}
	return op.name
}

// isInt reports whether a rewritten expression is an integer whatever the request holds. Two of those keep CEL's
// arithmetic, in which 7 / 2 is 3.
func isInt(e ast.Expr) bool {
	switch call := e.AsCall(); call.FunctionName() {
	case "int", "uint", "size",
		operators.Modulo, operators.Add, operators.Subtract, operators.Multiply, operators.Divide:
		return true
	case operators.Negate:
		return isInt(call.Args()[0])
	default:
		switch e.AsLiteral().(type) {
		case types.Int, types.Uint:
			return true
		}
		return e.AsIdent() == "depth" || readsClock(call)
	}
}

func (r *rewriter) loop(loop ast.ComprehensionExpr) {
	over := loop.IterRange()
	for _, v := range variables {
		if root, _, _ := strings.Cut(v.name, "."); root == loop.IterVar() || root == loop.AccuVar() {
			r.refuse(over, "has a loop variable that hides %s; give it another name", root)
		}
	}
	switch {
	case over.Kind() == ast.ListKind || isMap(over):
	case strings.HasPrefix(pathOf(over), claimsName+".") || looksUpKeys(loop):
		// The sender cannot choose the type of a claim.
		r.wrap(over, anyLoopName)
	default:
		r.wrap(over, loopName)
	}
}

// looksUpKeys reports whether a loop is written for an object, as m.all(k, m[k] > 0) is.
func looksUpKeys(loop ast.ComprehensionExpr) (found bool) {
	over := pathOf(loop.IterRange())
	ast.PreOrderVisit(loop.LoopStep(), ast.NewExprVisitor(func(e ast.Expr) {
		if call := e.AsCall(); call.FunctionName() == operators.Index {
			found = found || pathOf(call.Args()[0]) == over && call.Args()[1].AsIdent() == loop.IterVar()
		}
	}))
	return found && over != ""
}

// isMap reports whether e is a map whatever the request holds.
func isMap(e ast.Expr) bool {
	if e.Kind() == ast.CallKind && e.AsCall().FunctionName() == mapName {
		return true
	}
	i := findVariable(pathOf(e))
	return i >= 0 && variables[i].mapOf != nil
}

func hasLiteral(args []ast.Expr, k kind) bool {
	return slices.ContainsFunc(args, func(e ast.Expr) bool {
		return e.Kind() == ast.LiteralKind && kindOf(e.AsLiteral()) == k
	})
}

func stringLiteral(e ast.Expr) (string, bool) {
	text, ok := e.AsLiteral().(types.String)
	return string(text), ok
}

// checkTypes refuses a checked condition that can never be boolean, or that compares what can never be compared.
func checkTypes(tree *ast.AST) (fault *CompileError) {
	ast.PostOrderVisit(tree.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		if e.Kind() != ast.CallKind || len(e.AsCall().Args()) != 2 {
			return
		}
		name, args := e.AsCall().FunctionName(), e.AsCall().Args()
		left, right := tree.GetType(args[0].ID()), tree.GetType(args[1].ID())
		switch container := kindOfType(right); {
		case findOperator(equalities, name) != nil || findOperator(orderings, name) != nil:
		case name != inName || container == kindUnknown:
			return
		case container == kindList || container == kindMap:
			right = right.Parameters()[0]
		default:
			fault = cmp.Or(fault, faultAt(tree, e, "needs a list or an object after `in`, and has %s", container))
		}
		if a, b := kindOfType(left), kindOfType(right); a != b && a != kindUnknown && b != kindUnknown {
			fault = cmp.Or(fault, faultAt(tree, e, "compares %s with %s", a, b))
		}
	}))
	whole := tree.Expr()
	if whole.AsCall().FunctionName() == "orValue" {
		// The default shows which type the author expects, as in facts.?urgent.orValue(false).
		whole = whole.AsCall().Args()[0]
	}
	if result := kindOfType(tree.GetType(whole.ID())); fault == nil && result != kindBool {
		message := "must be true or false, and is " + string(result) + "; compare it with something, as in `== true`"
		return &CompileError{Message: message}
	}
	return fault
}
