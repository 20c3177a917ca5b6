package render

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/platform/plain"
	"imdp/internal/protocol"
)

// Someone decides by what these views show. So facts and users are written as JSON, in which "900" differs from 900 and
// invisible characters are escaped, and they are never shortened.

// Approvals writes the approvals that wait.
func Approvals(w io.Writer, list []decision.Approval) {
	var rows [][]string
	for i := range list {
		a := &list[i]
		yours := "no"
		if a.MayDecide {
			yours = "yes"
		}
		rows = append(rows, []string{
			a.ID, timeLeft(a), strings.Join(a.Chain, ">"), a.CapabilityID, a.By.String(), yours, approvalUser(a),
			strings.TrimSpace(plain.JSON(string(a.Facts)) + " " + missing(a)),
		})
	}
	table(w, "ID LEFT CHAIN CAPABILITY BY YOURS USER FACTS", rows)
}

// Approval writes all that is known of one approval.
func Approval(w io.Writer, a *decision.Approval) {
	line := func(label, text string) { field(w, "  ", label, plain.Line(text)) }
	title := fmt.Sprintf("%s: %s  %s", strings.Join(a.Chain, " -> "), a.CapabilityID, a.State)
	if a.State == ledger.ApprovalApproved && a.Lapse != "" {
		title += ", but it will not run"
	}
	fmt.Fprintln(w, plain.Line(title))
	line("approval", a.ID)
	line("delegation", string(a.DelegationID))
	line("rule", a.RuleID)
	line("groups", a.By.String())
	line("user", approvalUser(a))
	field(w, "  ", "facts", factLines(a))
	line("asked", timestamp(a.AskedAt))
	if a.Operator != "" {
		line("decided", timestamp(a.DecidedAt)+" by "+a.Operator)
	}
	line("reason", a.Reason)
	line("allowed", timestamp(a.UsedAt))
	line("not run", a.Lapse)
	if a.State == ledger.ApprovalApproved && !a.ExpiresAt.IsZero() {
		line("next", "its sender asks again; `imdp approvals "+a.ID+"` then shows whether it was allowed")
	}
	if !a.ExpiresAt.IsZero() {
		line("expires", timestamp(a.ExpiresAt)+", in "+timeLeft(a))
	}
	if a.State == ledger.ApprovalWaiting {
		line("you", cmp.Or(a.WhyNot, "may decide"))
	}
}

func factLines(a *decision.Approval) string {
	var lines []string
	for name, value := range a.Facts.All() {
		lines = append(lines, name+" = "+plain.JSON(value))
	}
	if len(a.MissingFacts) > 0 {
		lines = append(lines, missing(a))
	}
	switch {
	case len(lines) > 0:
		return strings.Join(lines, "\n")
	case a.Erased:
		return "erased"
	}
	return "none"
}

// missing names the facts that a condition reads and that the request lacks.
func missing(a *decision.Approval) string {
	if len(a.MissingFacts) == 0 {
		return ""
	}
	return plain.Line("(missing: " + strings.Join(a.MissingFacts, ", ") + ")")
}

func approvalUser(a *decision.Approval) string {
	id := plain.JSON(string(protocol.Marshal(a.UserID)))
	switch {
	case a.Erased:
		return "erased"
	case a.UserID == "":
		return ""
	case a.UserVerified:
		return id + " (verified)"
	}
	return id + " (not verified)"
}

func timeLeft(a *decision.Approval) string {
	return (time.Duration(a.SecondsLeft) * time.Second).String()
}
