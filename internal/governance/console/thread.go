package console

import (
	"slices"

	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
)

// thread is a conversation, as the page of one of its turns shows it.
type thread struct {
	// Turns has the oldest first.
	Turns  []turn
	Tokens int64
	// Cut is set if the first of the turns continues one that is not shown.
	Cut bool
}

// turn is a delegation's place in a thread.
type turn struct {
	hop
	Number int
	// After is the number of the turn that it continues. It is 0 if that is the one just before it, or is not shown.
	After  int
	Chosen bool
}

// threadOf returns the conversation of a delegation, or nil if that has no other turn.
func (c *Console) threadOf(v *visit, chosen *ledger.Delegation) (*thread, error) {
	rows, err := c.opts.Ledger.Conversation(v.ctx, chosen, decision.MaxListedTurns)
	if err != nil || len(rows) < 2 {
		return nil, err
	}
	t := &thread{Cut: rows[0].Terms.Continues != ""}
	numbers := map[protocol.ID]int{}
	for i, d := range rows {
		next := turn{hop: hopOf(d), Number: i + 1, Chosen: d.Seq == chosen.Seq}
		if earlier := numbers[d.Terms.Continues]; earlier != i {
			next.After = earlier
		}
		numbers[next.ID] = next.Number
		t.Turns = append(t.Turns, next)
		t.Tokens += d.Tokens
	}
	return t, nil
}

// TurnKind says how it continues a conversation. It is empty for a first turn.
func (h hop) TurnKind() string {
	switch {
	case h.Terms.Continues == "":
		return ""
	case slices.Contains(h.Terms.ContextTypes, protocol.AnswerType):
		return "answer"
	}
	return "follow-up"
}

// EarlierLink is the address of the turn that it continues.
func (h hop) EarlierLink() string { return chainLink(h.Originator, h.Terms.Continues) }
