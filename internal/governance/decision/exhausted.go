package decision

import (
	"fmt"
	"time"

	"imdp/internal/governance/ledger"
	"imdp/internal/governance/money"
	"imdp/internal/governance/policy"
	"imdp/internal/platform/notify"
	"imdp/internal/protocol"
)

// maxNotices is the most notifications about one budget in one window, however many users run out of it.
const maxNotices = 100

// budgetExhausted is the data of the event budget.exhausted. It does not say which user, because it leaves the mesh.
type budgetExhausted struct {
	BudgetID     string         `json:"budget_id,omitzero"`
	Each         policy.Each    `json:"each"`
	Label        string         `json:"label,omitzero"`
	Originator   string         `json:"originator"`
	DelegationID protocol.ID    `json:"delegation_id"`
	Limit        money.Quantity `json:"limit"`
	Used         money.Quantity `json:"used"`
	EndsAt       time.Time      `json:"ends_at"`
	URL          string         `json:"url"`
}

// notifyExhausted adds a notification for each budget that has no room for d, which has just been denied for that.
func (j *judge) notifyExhausted(d *ledger.Delegation) {
	if !j.Wanted(protocol.EventBudgetExhausted) {
		return
	}
	for _, s := range j.shortfalls(d, j.policy.Judge(new(policyRequest(d, j.labels(), j.Now))).Budgets) {
		if j.markNotified(s) {
			j.Notify(protocol.EventBudgetExhausted, func() (string, any) { return j.describeExhausted(d, s) })
		}
	}
}

// markNotified reports whether a shortfall needs a notification, and remembers that it got one. Each holder gets one
// in each window, and another after the limit has changed.
func (j *judge) markNotified(s shortfall) bool {
	told, all := s.window, s.window
	told.Limit = "told " + s.window.Limit
	all.Limit = "notices " + s.window.Limit
	if s.ID != "" {
		all.Holder = ""
	}
	// The window holds the limit at the time plus one, so that a limit of zero differs from no notice.
	change := s.Limit + 1 - j.Used(told)
	if change == 0 || j.Used(all) >= maxNotices {
		return false
	}
	j.Spend(told, change)
	j.Spend(all, 1)
	return true
}

func (j *judge) describeExhausted(d *ledger.Delegation, s shortfall) (text string, data budgetExhausted) {
	data = budgetExhausted{
		BudgetID:     s.ID,
		Each:         s.Each,
		Originator:   d.Originator,
		DelegationID: d.Key.ID(),
		Limit:        s.Unit.Of(s.Limit),
		Used:         s.Unit.Of(s.used),
		EndsAt:       protocol.FromMillis(s.window.End),
		URL:          j.opts.BudgetsPage,
	}
	if s.Each.Label() != "" {
		data.Label = s.window.Holder
	}
	budget := "The budget of " + notify.Quote(d.Originator)
	if s.ID != "" {
		budget = fmt.Sprintf("Budget %s, for %s,", notify.Quote(s.ID), s.holder(notify.Quote))
	}
	return fmt.Sprintf("%s has no room for %s: %s of %s used until %s: %s", budget, notify.QuoteID(data.DelegationID),
		data.Used, data.Limit, data.EndsAt.Format("2006-01-02 15:04 MST"), data.URL), data
}
