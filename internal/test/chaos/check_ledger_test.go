package chaos

import (
	"strings"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
)

func (c complaints) checkChain(e *evidence) {
	var verifier audit.Verifier
	for i := range e.audit {
		if err := verifier.Check(protocol.Marshal(&e.audit[i])); err != nil {
			c.unless(false, chainBroken, "%v", err)
			return
		}
	}
	c.unless(verifier.Head == e.head, chainBroken, "the log ends at %v, and its head is %v", verifier.Head, e.head)
}

// account is one delegation's entries in the audit log.
type account struct {
	events            map[audit.Event]int
	allowed, verified bool
	request, record   audit.Entry
	// charge is the last entry that says what the delegation costs.
	charge audit.Entry
}

func accountsOf(entries []audit.Entry) map[protocol.ID]*account {
	accounts := map[protocol.ID]*account{}
	for _, entry := range entries {
		if entry.DelegationID == "" || isCheat(entry.DelegationID) {
			// It is about a suspension, or checkGrants looks at it.
			continue
		}
		if entry.Event == audit.EventApproval || entry.Outcome == string(protocol.Wait) {
			// A wait costs nothing, and checkApprovals looks at it.
			continue
		}
		a := accounts[entry.DelegationID]
		if a == nil {
			a = &account{events: map[audit.Event]int{}}
			accounts[entry.DelegationID] = a
		}
		a.events[entry.Event]++
		switch allow := entry.Outcome == string(protocol.Allow); entry.Event {
		case audit.EventRequest:
			a.allowed, a.request = allow, entry
		case audit.EventVerify:
			// The VERIFY of work that began under a grant comes late, when governance may have stopped that work.
			a.verified = a.verified || allow || strings.HasSuffix(entry.Reason, decision.StartedUnderGrant)
			if entry.Settlement == audit.Assumed {
				a.charge = entry
			}
		case audit.EventRecord:
			a.record, a.charge = entry, entry
		case audit.EventCancel:
		default:
			a.charge = entry
		}
	}
	return accounts
}

// checkLedger calculates each charge from what the sender knows. It compares the audit log, the usage and the budgets
// with those charges.
func (c complaints) checkLedger(e *evidence) {
	accounts, usage, spent := accountsOf(e.audit), map[string]ledger.Counts{}, map[string]int64{}
	for _, s := range e.starts {
		c.unless(accounts[s.id] != nil && accounts[s.id].allowed && accounts[s.id].verified, ungoverned, "%s", s.id)
	}
	for id, a := range accounts {
		if e.delegations[id] != nil {
			continue
		}
		// The REQUEST of a root leaves during its commit. If that never happens, the ALLOW must start and cost nothing.
		unused := id.Root() == id && !a.verified && a.charge.Tokens == 0 && e.tasks[id].Attempt == 0
		c.unless(unused, lost, "governance knows %s, and its sender does not", id)
		sum := usage[a.request.Originator]
		sum.Delegations++
		if stillOpen := a.allowed && a.charge.Event == ""; stillOpen {
			sum.Reserved += a.request.Tokens
			if a.request.Time >= audit.Time(e.day) {
				spent[a.request.Originator] += a.request.Tokens
			}
		}
		usage[a.request.Originator] = sum
	}
	for id, d := range e.delegations {
		a := accounts[id]
		if a == nil {
			c.unless(false, notSettled, "%s is not in the audit log", id)
			continue
		}
		once := a.events[audit.EventRecord] == 1 && a.events[audit.EventRequest] <= 1 &&
			a.events[audit.EventCorrection] <= 1 && a.events[audit.EventStop] <= 1
		c.unless(once, notSettled, "%s has %v", id, a.events)
		digest := ""
		if d.Result != nil {
			digest = d.Result.Data.SHA256()
		}
		agrees := a.record.Outcome == string(d.Status) && a.record.ErrorCode == codeOf(d.Error) &&
			a.record.ResultSHA256 == digest
		if a.events[audit.EventStop] > 0 {
			// Its work may have ended before the order came, but the ledger keeps governance's end.
			agrees = a.record.Outcome == string(protocol.StatusFailed) && a.record.ErrorCode == protocol.CodeCancelled
		}
		c.unless(agrees, notSettled, "%s ended %s and is recorded as %+v", id, d.Status, a.record)

		sum := usage[d.Originator]
		sum.Delegations++
		settlement, tokens := audit.Settlement(""), int64(0)
		// Governance does not believe the release when it records verified work as denied, at 0 tokens.
		doubted := a.verified && e.sentByRelease(d) && d.Status == protocol.StatusRejected &&
			codeOf(d.Error) == protocol.CodeGovernanceDenied
		switch {
		case !a.allowed:
		case d.Tokens != nil && !doubted:
			settlement, tokens = audit.Reported, d.Tokens.Used()
			sum.Reported += tokens
		case a.verified:
			settlement, tokens = audit.Assumed, reservation
			sum.Assumed += tokens
		default:
			settlement = audit.Released
		}
		c.unless(a.charge.Settlement == settlement && a.charge.Tokens == tokens, notSettled,
			"%s should be %s at %d and is %s at %d", id, settlement, tokens, a.charge.Settlement, a.charge.Tokens)
		usage[d.Originator] = sum
		if a.request.Time >= audit.Time(e.day) {
			spent[d.Originator] += tokens
		}
	}
	for _, app := range apps {
		got, want := e.usage[app], usage[app]
		balanced := got.Delegations == want.Delegations && got.Reserved == want.Reserved &&
			got.Reported == want.Reported &&
			got.Assumed == want.Assumed
		c.unless(balanced, unbalanced, "the usage of %s is %+v, and its delegations add up to %+v", app, got, want)
		c.unless(e.spent[app] == spent[app], unbalanced, "the budget of %s has lost %d, and its delegations cost %d",
			app, e.spent[app], spent[app])
	}
}
