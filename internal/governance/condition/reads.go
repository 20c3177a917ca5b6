package condition

import (
	"slices"
	"strings"

	"cel.dev/cel-go/common/ast"
	"cel.dev/cel-go/common/operators"
)

// Fact is a fact that a condition names.
type Fact struct {
	Name string
	// Optional says that the condition allows for its absence somewhere, with has(), .? or `in facts`.
	Optional bool
}

// reads is what a condition names.
type reads struct {
	facts []Fact
	// variables holds those with a dot in their name, such as user.verified.
	variables []string
	now       bool
	// paths holds the paths that it names, such as facts.order.id, by their last key.
	paths map[string][]string
}

func findReads(tree *ast.AST) reads {
	r := reads{paths: map[string][]string{}}
	ast.PostOrderVisit(tree.Expr(), ast.NewExprVisitor(func(e ast.Expr) {
		r.now = r.now || e.Kind() == ast.IdentKind && pathOf(e) == "now"
		from, key, optional := selection(e)
		if from == nil {
			return
		}
		parent := pathOf(from)
		if parent == factsName {
			r.addFact(key, optional)
		}
		path := strings.TrimPrefix(parent+"."+key, ".")
		if i := findVariable(path); i >= 0 {
			r.variables = append(r.variables, path)
		} else if !slices.Contains(r.paths[key], path) {
			r.paths[key] = append(r.paths[key], path)
		}
	}))
	return r
}

func (r *reads) addFact(name string, optional bool) {
	if i := slices.IndexFunc(r.facts, func(f Fact) bool { return f.Name == name }); i >= 0 {
		r.facts[i].Optional = r.facts[i].Optional || optional
	} else {
		r.facts = append(r.facts, Fact{name, optional})
	}
}

// selection takes apart an expression that looks for a fixed key. For any other expression, from is nil.
func selection(e ast.Expr) (from ast.Expr, key string, optional bool) {
	if e.Kind() == ast.SelectKind {
		return e.AsSelect().Operand(), e.AsSelect().FieldName(), e.AsSelect().IsTestOnly()
	}
	name, args := e.AsCall().FunctionName(), e.AsCall().Args()
	var keyExpr ast.Expr
	switch name {
	case operators.Index, operators.OptIndex, operators.OptSelect:
		from, keyExpr = args[0], args[1]
	case operators.In:
		from, keyExpr = args[1], args[0]
	default:
		return nil, "", false
	}
	key, fixed := stringLiteral(keyExpr)
	if !fixed {
		return nil, "", false
	}
	return from, key, name != operators.Index
}

// pathOf returns e as a dotted name, such as user.claims.groups, or "" if it is not one.
func pathOf(e ast.Expr) string {
	if e.Kind() == ast.IdentKind {
		return strings.TrimPrefix(e.AsIdent(), ".")
	}
	if from, key, _ := selection(e); from != nil {
		if parent := pathOf(from); parent != "" {
			return parent + "." + key
		}
	}
	return ""
}
