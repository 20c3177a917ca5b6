package policy

import (
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"imdp/internal/governance/condition"
	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
	"imdp/internal/protocol/rules"
)

// Load reads a policy file. Its error is yamlfile.Problems. An empty file denies everything.
func Load(path string) (*Policy, error) {
	file, err := yamlfile.Read(path)
	if err != nil {
		return nil, err
	}
	p := &Policy{SHA256: protocol.Raw(file.Data).SHA256(), byAppID: map[string]*Originator{}}
	names := yamlfile.Distinct{}
	l := &loader{Policy: p, compiled: map[string]*condition.Condition{}}
	root := file.Root().Keys("deny", "prices", "budgets", "originators")
	l.readDenies(root.Get("deny"))
	l.readPrices(root.Get("prices"))
	l.readBudgets(root.Get("budgets"))
	for _, v := range root.Get("originators").List() {
		o := l.readOriginator(v)
		names.Add(v.Get("app_id"), o.AppID)
		p.originators = append(p.originators, o)
		p.byAppID[o.AppID] = o
	}
	if err := file.Err(); err != nil {
		return nil, err
	}
	p.parts = sync.OnceValue(func() *parts { return newParts(p) })
	return p, nil
}

func (l *loader) readOriginator(v yamlfile.Value) *Originator {
	v.Keys("app_id", "consent_tier", "models", "budget", "rate", "max_waiting_approvals", "may_delegate")
	o := &Originator{MaxWaitingApprovals: v.Get("max_waiting_approvals").Int(defaultMaxWaiting, 1, mostWaiting)}
	permissions := protocol.Permissions{
		AppID:       pattern(v.Get("app_id")),
		ConsentTier: v.Get("consent_tier").Int(0, 0, math.MaxInt32),
		Models:      v.Get("models").Strings(model),
	}
	// An empty `budget:` or `rate:` is probably a mistake, so it is an error and does not mean "unlimited".
	if budget := v.Get("budget"); budget.Written() {
		o.Budget = readOwnBudget(budget)
	}
	if rate := v.Get("rate"); rate.Written() {
		rate.Keys("delegations", "per")
		o.Rate = &Rate{Delegations: allowance(rate.Get("delegations")), Per: window(rate)}
	}
	ids := yamlfile.Distinct{}
	for i, item := range v.Get("may_delegate").List() {
		rule := readRule(item, i)
		ids.Add(item.Get("id"), rule.ID)
		permissions.Rules = append(permissions.Rules, rule)
		o.Guards = append(o.Guards, l.readGuard(item))
	}
	o.Set = rules.NewSet(permissions)
	return o
}

func readRule(v yamlfile.Value, position int) Rule {
	v.Keys("id", "to", "via", "capabilities", "context_types", "when", "approval")
	rule := Rule{
		ID:           fmt.Sprintf("#%d", position+1),
		To:           pattern(v.Get("to")),
		Via:          v.Get("via").Strings(pattern),
		Capabilities: v.Get("capabilities").Strings(pattern),
		ContextTypes: v.Get("context_types").Strings(pattern),
	}
	if id := v.Get("id"); id.IsSet() {
		rule.ID = id.Label()
	}
	if via := v.Get("via"); via.Written() && rule.Via == nil {
		via.Problem("is empty; name the apps that may sub-delegate, or remove `via` to allow the rule at any depth")
	}
	return rule
}

func pattern(v yamlfile.Value) string {
	if text := rejectPartialWildcard(v); text == Any {
		return text
	}
	return v.Name()
}

func model(v yamlfile.Value) string {
	rejectPartialWildcard(v)
	return v.Label()
}

// rejectPartialWildcard returns the text of v, and reports a problem if it is a pattern such as "gpt-*".
func rejectPartialWildcard(v yamlfile.Value) string {
	text := v.Text()
	if text != Any && strings.Contains(text, Any) {
		v.Problem(`"*" stands only for a whole name; list the names one by one`)
	}
	return text
}

const allowanceFix = "give the most that one window allows"

func allowance(v yamlfile.Value) int64 {
	if n := v.Required(allowanceFix).Count(0, protocol.MaxTokenCount); n != nil {
		return *n
	}
	return 0
}

func window(limit yamlfile.Value) time.Duration {
	v := limit.Get("per").Required("give the length of a window, such as 1m or 24h")
	per := v.Duration(0, time.Second)
	if per%time.Second != 0 {
		v.Problem("must be a whole number of seconds")
	}
	return per
}
