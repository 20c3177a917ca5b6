package render

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"imdp/internal/cli/explain"
	"imdp/internal/client/agentapi"
	"imdp/internal/governance/audit"
	"imdp/internal/platform/plain"
	"imdp/internal/protocol"
)

// maxWithheld is how many paths are named before the rest are only counted.
const maxWithheld = 10

// Delegation writes how a delegation stands, without its result.
func Delegation(w io.Writer, d *agentapi.Delegation) {
	root := explain.FromDelegation(d)
	Chain(w, root)
	if d.Progress != nil && !d.Status.Ended() {
		field(w, "  ", "progress", report(d.Progress))
	}
	if late := d.LateResult; late != nil {
		field(w, "  ", "late", fmt.Sprintf("a result (%s) came after the end; --json shows it", late.Status))
	}
	withheld(w, d.Withheld)
}

// Task writes how a task that a peer sent stands, with the cause that only this app's operator may read.
func Task(w io.Writer, t *agentapi.TaskDetail) {
	status := string(Status(t.Status, t.Error))
	if !t.Status.Ended() {
		status += ", " + string(t.State)
	}
	fmt.Fprintln(w, plain.Line(fmt.Sprintf("task from %s: %s  %s", t.Sender, t.CapabilityID, status)))
	field(w, "  ", "id", string(t.DelegationID))
	field(w, "  ", "originator", t.Originator)
	field(w, "  ", "attempt", strconv.Itoa(t.Attempt))
	metered(w, t.Metered)
	endFields(w, "  ", t.Status, t.Error, nil)
	field(w, "  ", "cause", t.Cause)
	if t.ResultOwed {
		field(w, "  ", "result", "not yet delivered to the sender")
	}
}

// Chain writes a hop and those under it as a tree.
func Chain(w io.Writer, root *explain.Hop) { hop(w, root, "", "") }

func hop(w io.Writer, h *explain.Hop, branch, trunk string) {
	facts := []string{state(Status(h.Status, h.Error), h.WaitingFor, h.Approval)}
	if h.Status.Ended() {
		facts = append(facts, formatMillis(h.DurationMS))
	}
	if h.Tokens > 0 && h.TokensAssumed {
		facts = append(facts, count(h.Tokens)+" tokens assumed")
	} else if h.Tokens > 0 {
		facts = append(facts, count(h.Tokens)+" tokens")
	}
	title := fmt.Sprintf("%s -> %s: %s", h.From, cmp.Or(h.To, "(nobody)"), h.CapabilityID)
	fmt.Fprintln(w, branch+plain.Line(title+"  "+strings.Join(facts, ", ")))
	indent := trunk + "  "
	if len(h.Children) > 0 {
		indent = trunk + "│ "
	}
	field(w, indent, "id", string(h.DelegationID))
	field(w, indent, "continues", string(h.Continues))
	field(w, indent, "rule", h.RuleID)
	field(w, indent, "approval", approval(h.Approval, h.WaitingFor))
	field(w, indent, "waiting", h.WaitingReason)
	field(w, indent, "refused by", h.RefusedBy)
	endFields(w, indent, h.Status, h.Error, h.Question)
	actionFields(w, indent, h.Actions)
	field(w, indent, "to fix", h.Fix)
	for i, child := range h.Children {
		if i < len(h.Children)-1 {
			hop(w, child, trunk+"├─ ", trunk+"│  ")
		} else {
			hop(w, child, trunk+"└─ ", trunk+"   ")
		}
	}
}

func state(status protocol.Status, waitingFor agentapi.WaitingFor, a *agentapi.Approval) string {
	if waitingFor != "" && !status.Ended() {
		return fmt.Sprintf("%s, %s", status, waiting(waitingFor, a))
	}
	return string(status)
}

func waiting(what agentapi.WaitingFor, a *agentapi.Approval) string {
	if what == agentapi.WaitingForApproval && a != nil && len(a.Groups) > 0 {
		return "waiting for approval by " + a.By()
	}
	return "waiting for " + string(what)
}

// approval names an approval and, while it is awaited, says when it expires.
func approval(a *agentapi.Approval, waitingFor agentapi.WaitingFor) string {
	if a == nil {
		return ""
	}
	if waitingFor != agentapi.WaitingForApproval || a.ExpiresAt.IsZero() {
		return a.ID
	}
	return a.ID + ", which expires at " + a.ExpiresAt.Local().Format(time.DateTime)
}

func report(r *protocol.Report) string {
	if r.Fraction == nil {
		return r.Message
	}
	return fmt.Sprintf("%.0f%% %s", *r.Fraction*100, r.Message)
}

func errorFields(w io.Writer, indent string, e *protocol.Error) {
	if e == nil {
		return
	}
	text := code(e)
	if e.Message != "" {
		text += ": " + e.Message
	}
	for _, detail := range e.Details {
		if !strings.Contains(e.Message, detail.Path) || !strings.Contains(e.Message, detail.Message) {
			text += "\n" + detail.Path + ": " + detail.Message
		}
	}
	field(w, indent, "why", text)
	if e.RetryAfterSeconds > 0 {
		field(w, indent, "try again", "in "+formatMillis(int64(e.RetryAfterSeconds)*1000))
	}
}

func code(e *protocol.Error) string {
	switch {
	case e == nil:
		return ""
	case e.ReasonCode != "":
		return string(e.Code) + "/" + string(e.ReasonCode)
	}
	return string(e.Code)
}

func withheld(w io.Writer, paths []string) {
	field(w, "  ", "withheld", plain.List(paths, maxWithheld))
}

// DryRun writes what a delegation would be told.
func DryRun(w io.Writer, answer *agentapi.DryRun) {
	verdict := "would be refused"
	if answer.Allowed {
		verdict = "would be allowed"
	} else if answer.Approval != nil {
		verdict = "would wait for approval by " + answer.Approval.By()
	}
	fmt.Fprintln(w,
		plain.Line(fmt.Sprintf("%s at %s %s", answer.CapabilityID, cmp.Or(answer.Delegate, "any peer"), verdict)))
	field(w, "  ", "rule", answer.RuleID)
	if terms := answer.Governance; terms != nil {
		if terms.MaxTokens != nil {
			field(w, "  ", "reserves", count(*terms.MaxTokens)+" tokens")
		}
		field(w, "  ", "models", strings.Join(terms.Models, ", "))
	}
	errorFields(w, "  ", answer.Error)
	withheld(w, answer.Withheld)
}

var actionLabels = map[audit.Event]string{
	audit.EventStop: "stopped by", audit.EventCancel: "cancel by", audit.EventCharge: "charge by",
}

// actionFields writes who approved, denied or stopped a hop, or corrected its charge, and why.
func actionFields(w io.Writer, indent string, actions []explain.Action) {
	for _, action := range actions {
		text := action.By
		if action.SuspensionID != "" {
			text += " (" + action.SuspensionID + ")"
		}
		if action.Reason != "" {
			text += ": " + action.Reason
		}
		field(w, indent, cmp.Or(actionLabels[action.Event], strings.ToLower(action.Outcome)+" by"), text)
	}
}
