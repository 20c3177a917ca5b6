package policy

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"imdp/internal/governance/condition"
	"imdp/internal/governance/money"
	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
)

const (
	// maxBudgets bounds the windows that one decision reads and writes.
	maxBudgets = 100
	maxUSD     = 1_000_000_000 * money.Dollar
	maxPrice   = 1_000_000 * money.Dollar
)

// Each says who has an allowance of their own under a budget. It is EachUser, EachOriginator or "label:NAME".
type Each string

// The values of Each that name no label.
const (
	EachUser       Each = "user"
	EachOriginator Each = "originator"
)

// Label returns the name of the label, or "" if e names none.
func (e Each) Label() string {
	if name, found := strings.CutPrefix(string(e), "label:"); found {
		return name
	}
	return ""
}

// Budget limits what may be charged in one window of time. It is an item of `budgets`, or an originator's `budget`.
type Budget struct {
	// ID is "" for an originator's `budget`.
	ID   string
	Each Each
	// Limit is in the Unit.
	Unit  money.Unit
	Limit int64
	Per   time.Duration
	// DefaultMaxTokens is reserved for a capability that names no max_tokens.
	DefaultMaxTokens int64
	When             *Condition
	// Place has the file, line and key, and no message.
	Place yamlfile.Problem
}

// Budgets lists the items of `budgets` in the file's order.
func (p *Policy) Budgets() []*Budget { return p.budgets }

// Prices returns `prices`. It must not be changed.
func (p *Policy) Prices() money.Prices { return p.prices }

// DefaultMaxTokens returns what a capability without max_tokens reserves under these budgets, which is the least of
// their defaults. It is nil if there are no budgets.
func DefaultMaxTokens(budgets []*Budget) *int64 {
	if len(budgets) == 0 {
		return nil
	}
	return &slices.MinFunc(budgets,
		func(a, b *Budget) int { return cmp.Compare(a.DefaultMaxTokens, b.DefaultMaxTokens) }).DefaultMaxTokens
}

// applyBudgets adds the items of `budgets` that apply to a verdict that allows, or turns it into a denial.
func (p *Policy) applyBudgets(r *Request, e *condition.Evaluation, v Verdict) Verdict {
	for _, budget := range p.budgets {
		applies, err := budget.When.holds(e)
		if err != nil {
			return notEvaluated(r, e, budget.ID, budget.When, err)
		}
		if !applies {
			continue
		}
		v.Budgets = append(v.Budgets, budget)
		if budget.Unit != money.USD {
			continue
		}
		var lacking string
		v.Models, lacking = p.PricedModels(v.Models)
		if lacking != "" {
			return denial(protocol.ReasonModel, budget.ID,
				"budget %s counts money, and there is no price for %s; add that to the policy's prices",
				budget.ID, lacking)
		}
	}
	return v
}

// PricedModels returns the models of an ALLOW under a budget in money, where "*" stands for those that have a price.
// Lacking says in words what has no price, and is "" if the ALLOW can be priced.
func (p *Policy) PricedModels(models []string) (priced []string, lacking string) {
	unpriced := slices.DeleteFunc(slices.Clone(models), func(model string) bool {
		_, found := p.prices[model]
		return found || model == Any
	})
	switch {
	case len(unpriced) > 0:
		return nil, ShortList(unpriced)
	case len(p.prices) == 0:
		return nil, "any model"
	case slices.Contains(models, Any):
		return slices.Sorted(maps.Keys(p.prices)), ""
	}
	return models, ""
}

func (l *loader) readPrices(prices yamlfile.Value) {
	l.prices = money.Prices{}
	for name, v := range prices.Members() {
		if name == "" || !protocol.ValidLabel(name) || strings.Contains(name, Any) {
			v.Problem(`is not the name of one model; a name is %s, and has no "*"`, protocol.LabelRule)
		}
		v.Keys("input", "cached_input", "cache_write", "output")
		const fix = "give the US dollars that a million tokens cost, or 0"
		input := dollars(v.Get("input").Required(fix), 0, maxPrice)
		l.prices[name] = money.Price{
			Input:       input,
			CachedInput: dollars(v.Get("cached_input"), input, maxPrice),
			CacheWrite:  dollars(v.Get("cache_write"), input, maxPrice),
			Output:      dollars(v.Get("output").Required(fix), 0, maxPrice),
		}
		l.beyondRules = true
	}
	if len(l.prices) > protocol.MaxListLength {
		prices.Problem("has %d models; the limit is %d", len(l.prices), protocol.MaxListLength)
	}
}

func dollars(v yamlfile.Value, absent, most money.Amount) money.Amount {
	if !v.Written() {
		return absent
	}
	amount, err := money.Parse(strings.ReplaceAll(v.Text(), "_", ""))
	if err != nil {
		v.Problem("%v", err)
	} else if amount > most {
		v.Problem("must be at most %s", most.Decimal())
	}
	return amount
}

func (l *loader) readBudgets(list yamlfile.Value) {
	ids := yamlfile.Distinct{}
	for _, v := range list.List() {
		v.Keys("id", "each", "usd", "tokens", "per", "default_max_tokens", "when")
		id, each := v.Get("id").Name(), readEach(v.Get("each"))
		budget := readLimit(v)
		budget.ID = id
		budget.Each = each
		budget.When = l.readCondition(v.Get("when"))
		if v.Get("usd").Written() == v.Get("tokens").Written() {
			v.Problem("needs either `usd` or `tokens`; for a limit on both, write two budgets")
		}
		ids.Add(v.Get("id"), id)
		l.budgets = append(l.budgets, budget)
		l.beyondRules = true
		l.readsLabels = l.readsLabels || each.Label() != ""
	}
	if len(l.budgets) > maxBudgets {
		list.Problem("has %d items; the limit is %d", len(l.budgets), maxBudgets)
	}
}

func readEach(v yamlfile.Value) Each {
	const choices = "user, originator or label:NAME"
	if v.IsMapping() {
		v.Problem("must be %s, with no space after the colon", choices)
	}
	each := Each(v.Required("say who has an allowance of their own: " + choices).Text())
	if each != EachUser && each != EachOriginator && !protocol.ValidName(each.Label()) {
		v.Problem("must be %s", choices)
	}
	return each
}

// readOwnBudget reads the `budget` of an originator.
func readOwnBudget(v yamlfile.Value) *Budget {
	v.Keys("tokens", "per", "default_max_tokens")
	v.Get("tokens").Required(allowanceFix)
	return readLimit(v)
}

// readLimit reads the keys that both forms of a budget have.
func readLimit(v yamlfile.Value) *Budget {
	budget := &Budget{Each: EachOriginator, Unit: money.Tokens, Place: v.Describe("")}
	if usd := v.Get("usd"); usd.Written() {
		budget.Unit = money.USD
		budget.Limit = int64(dollars(usd, 0, maxUSD))
	} else if tokens := v.Get("tokens"); tokens.Written() {
		budget.Limit = allowance(tokens)
	}
	budget.Per = window(v)
	reserved := v.Get("default_max_tokens").
		Required("give the tokens to reserve for a capability that names no max_tokens")
	if n := reserved.Count(1, protocol.MaxTokenCount); n != nil {
		budget.DefaultMaxTokens = *n
	}
	return budget
}
