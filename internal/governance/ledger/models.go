package ledger

import (
	"cmp"
	"slices"

	"imdp/internal/governance/money"
)

// addModels adds what d counts for under each metered model while it is in state s, if sign is 1, and subtracts that if
// it is -1. Tokens and money are split exactly. The delegation itself counts under the model of which it used most, so
// that all counts still add up to those of usage.
func (r rollUps) addModels(d *Delegation, s *State, sign int64) {
	if s == nil || s.Meter == nil {
		return
	}
	parts := slices.DeleteFunc(d.Terms.Tariff.Split(s.Tokens, s.Meter.Usage()),
		func(part money.Part) bool { return part.Model == "" })
	slices.SortStableFunc(parts, func(a, b money.Part) int { return cmp.Compare(b.Tokens, a.Tokens) })
	for i, part := range parts {
		share := State{Settlement: s.Settlement}
		if i == 0 {
			share = *s
		}
		share.Tokens = part.Tokens
		share.USD = part.Cost
		counts := countsOf(&share)
		counts.Delegations = oneIf(i == 0)
		var change Counts
		change.add(counts, sign)
		r.addChange(d, part.Model, change)
	}
}
