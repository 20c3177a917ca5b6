package policy

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"imdp/internal/governance/condition"
	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol/rules"
)

const (
	defaultApprovalTime = 24 * time.Hour
	maxApprovalTime     = 7 * 24 * time.Hour

	defaultMaxWaiting = 20_000
	mostWaiting       = 1_000_000
)

// Condition is one `when` of the file. A nil *Condition is always true.
type Condition struct {
	*condition.Condition
	// Place has the file, line and key, and no message.
	Place yamlfile.Problem
}

func (c *Condition) holds(e *condition.Evaluation) (bool, error) {
	if c == nil {
		return true, nil
	}
	return c.Eval(e)
}

// Deny is one item of `deny`. It applies to every originator.
type Deny struct {
	// Rule has the id, `to` and `capabilities`. Those that the file leaves out are "*".
	Rule
	When *Condition
}

// Denies lists the items of `deny` in the file's order.
func (p *Policy) Denies() []Deny { return p.denies }

// Guard is what a rule asks of a request beyond its names. Either field may be nil.
type Guard struct {
	When     *Condition
	Approval *ApprovalRule
}

// ApprovalRule is the `approval` of a rule.
type ApprovalRule struct {
	When *Condition
	// By lists groups of operators, any one of which may decide.
	By      []string
	Expires time.Duration
	// Place has the file, line and key of `by`, and no message.
	Place yamlfile.Problem
}

// Approvers says who may decide an approval. It has one list of groups for each rule that asks for it, and the
// operator must be in some group of every list. So a second rule can only narrow who may decide.
type Approvers [][]string

// Admits reports whether an operator in these groups may decide.
func (a Approvers) Admits(groups []string) bool {
	isMember := func(group string) bool { return slices.Contains(groups, group) }
	return len(a) > 0 && !slices.ContainsFunc(a, func(by []string) bool { return !slices.ContainsFunc(by, isMember) })
}

// Groups lists every group that is named, in order and without repeats.
func (a Approvers) Groups() []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a...))))
}

// String gives the groups in words, as in "finance or audit, and also legal".
func (a Approvers) String() string {
	lists := make([]string, len(a))
	for i, by := range a {
		lists[i] = strings.Join(by, " or ")
	}
	return strings.Join(lists, ", and also ")
}

// loader reads the parts of one file.
type loader struct {
	*Policy
	// compiled saves compiling a condition again that an alias repeats.
	compiled map[string]*condition.Condition
}

func (l *loader) readDenies(list yamlfile.Value) {
	ids := yamlfile.Distinct{}
	for i, v := range list.List() {
		v.Required("give `to`, `capabilities` or `when`").Keys("id", "to", "capabilities", "when")
		deny := Deny{
			Rule: Rule{ID: fmt.Sprintf("deny#%d", i+1), To: Any, Capabilities: []string{Any}},
			When: l.readCondition(v.Get("when")),
		}
		if id := v.Get("id"); id.IsSet() {
			deny.ID = id.Label()
		}
		if to := v.Get("to"); to.Written() {
			deny.To = pattern(to)
		}
		if capabilities := v.Get("capabilities"); capabilities.Written() {
			deny.Capabilities = capabilities.Strings(pattern)
			if deny.Capabilities == nil {
				capabilities.Problem("is empty; name the capabilities, or remove the key to cover them all")
			}
		}
		ids.Add(v.Get("id"), deny.ID)
		l.denies = append(l.denies, deny)
		l.beyondRules = true
	}
}

func (l *loader) readGuard(rule yamlfile.Value) Guard {
	guard := Guard{When: l.readCondition(rule.Get("when"))}
	v := rule.Get("approval")
	if !v.Written() {
		return guard
	}
	v.Keys("when", "by", "expires")
	by, expires := v.Get("by"), v.Get("expires")
	guard.Approval = &ApprovalRule{
		When:    l.readCondition(v.Get("when")),
		By:      by.Strings(yamlfile.Value.Label),
		Expires: expires.Duration(defaultApprovalTime, time.Second),
		Place:   by.Describe(""),
	}
	if guard.Approval.By == nil {
		by.Problem("names no group; list the groups of operators who may approve, as in [finance]")
	}
	if guard.Approval.Expires > maxApprovalTime {
		expires.Problem("must be at most 7d")
	}
	l.beyondRules = true
	return guard
}

func (l *loader) readCondition(v yamlfile.Value) *Condition {
	if !v.Written() {
		return nil
	}
	text := v.Expression()
	if strings.TrimSpace(text) == "" {
		v.Problem("is empty; write a condition, or remove the key")
		return nil
	}
	if l.compiled[text] == nil {
		compiled, fault := condition.Compile(text)
		if fault != nil {
			v.ProblemAt(fault.Offset, "%s", fault.Message)
			return nil
		}
		l.compiled[text] = compiled
	}
	l.beyondRules = true
	l.readsLabels = l.readsLabels || l.compiled[text].ReadsLabels()
	l.readsTime = l.readsTime || l.compiled[text].ReadsTime()
	return &Condition{Condition: l.compiled[text], Place: v.Describe("")}
}

// unconditionalDenies returns the items of `deny` that a sidecar can apply to its lists.
func (p *Policy) unconditionalDenies() (list rules.Denies) {
	for _, deny := range p.denies {
		if deny.When == nil {
			list = append(list, deny.Rule)
		}
	}
	return list
}
