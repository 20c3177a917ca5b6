package console

import (
	"math"
	"net/http"
	"strconv"
	"strings"

	"imdp/internal/governance/api"
	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// This file has the inbox of approvals, and the page of one approval. Only that page can decide. It never refreshes
// itself while it has a form, so a button always belongs to the facts above it.

const (
	// ApprovalPage is the address of an approval's page, if its id is appended.
	ApprovalPage = Path + "approval?id="
	// inboxLength is how many approvals each part of the inbox shows at once.
	inboxLength = 25
	// listedFactLength is how many characters of a fact the inbox shows.
	listedFactLength = 100
)

// approval is an approval as pages show it.
type approval struct {
	decision.Approval
	// listed is set in the inbox, which has no room for long facts.
	listed bool
}

// shownFact is a fact as JSON.
type shownFact struct {
	Name, Kind, Value string
	// Cut counts the characters that Value leaves out.
	Cut int64
}

// ShownFacts lists its facts. Only the inbox cuts one, and nothing can be decided there.
func (a approval) ShownFacts() (facts []shownFact) {
	for name, value := range a.Facts.All() {
		fact := shownFact{Name: name, Kind: jsonKind(value), Value: value}
		if runes := []rune(value); a.listed && len(runes) > listedFactLength {
			fact.Value, fact.Cut = string(runes[:listedFactLength]), int64(len(runes)-listedFactLength)
		}
		facts = append(facts, fact)
	}
	return facts
}

// Link is the address of its page.
func (a approval) Link() string { return ApprovalPage + a.ID }

// ChainLink is the address of its chain.
func (a approval) ChainLink() string { return chainLink(a.Originator, a.DelegationID) }

// Senders lists the apps from the originator to the sender.
func (a approval) Senders() []string { return a.Chain[:len(a.Chain)-1] }

// TimeLeft is rounded down to whole minutes, except near the end, so that a list does not change at each refresh.
func (a approval) TimeLeft() string {
	seconds := int64(a.SecondsLeft)
	if seconds == 0 {
		return "none"
	} else if seconds > 120 {
		seconds -= seconds % 60
	}
	return duration(seconds * 1000)
}

// approvalTone is the CSS class that colours an approval's state.
func approvalTone(state ledger.ApprovalState) string {
	switch state {
	case ledger.ApprovalWaiting:
		return "timeout"
	case ledger.ApprovalApproved:
		return "success"
	case ledger.ApprovalDenied:
		return "failed"
	}
	return "expired"
}

// jsonKind names the type of a fact, so that "900" cannot be taken for 900.
func jsonKind(value string) string {
	switch value[0] {
	case '"':
		return "text"
	case '[':
		return "list"
	case '{':
		return "object"
	case 't', 'f':
		return "boolean"
	case 'n':
		return "no value"
	}
	return "number"
}

type inboxView struct {
	// Yours are those that the operator may decide. Others follow the last of them.
	Yours, Others []approval
	// Next is the address of the next page, if there is one.
	Next string
}

// Order lists the ids from top to bottom. live.js compares it to see whether a refresh would move a row.
func (view inboxView) Order() string {
	var order strings.Builder
	for _, part := range [][]approval{view.Yours, view.Others} {
		for _, a := range part {
			order.WriteString(a.ID + " " + strconv.FormatBool(a.MayDecide) + " ")
		}
	}
	return order.String()
}

func (c *Console) inbox(v *visit) (any, error) {
	after, badAfter := httpx.QueryInt(v.Query, "after", 0, 1, math.MaxInt64)
	part, badPart := api.QueryChoice(v.Query, "part", "others")
	if fault := protocol.First(badAfter, badPart); fault != nil {
		return nil, fault
	}
	v.Live = !v.Filtered()
	var view inboxView
	var err error
	if part == "" {
		view.Yours, view.Next, err = c.inboxPart(v, "", after)
		if view.Next != "" || err != nil {
			return view, err
		}
		after = 0
	}
	view.Others, view.Next, err = c.inboxPart(v, "others", after)
	return view, err
}

// inboxPart reads a page of one part of the inbox, and returns the address at which that part continues, if it does.
func (c *Console) inboxPart(v *visit, part string, after int64) (rows []approval, next string, err error) {
	query := decision.InboxQuery{MayDecide: part == "", After: after, Limit: inboxLength}
	found, err := c.opts.Service.Inbox(v.ctx, v.Session.Operator, query)
	for _, a := range found.Approvals {
		rows = append(rows, approval{Approval: a, listed: true})
	}
	if found.Next != 0 {
		next = link("approvals", "part", part, "after", strconv.FormatInt(found.Next, 10))
	}
	return rows, next, err
}

func (c *Console) approval(v *visit) (any, error) {
	a, err := c.opts.Service.Approval(v.ctx, v.Session.Operator, v.Query.Get("id"))
	// A refresh would remove the reason why a posted form was refused.
	v.Live = !a.MayDecide && !a.ExpiresAt.IsZero() && v.Form == nil
	return approval{Approval: a}, err
}

func (c *Console) decide(v *visit) (outcome, error) {
	decide, text := c.opts.Service.Approve, "You have approved this."
	switch v.Form.Get("decision") {
	case "approve":
	case "deny":
		decide, text = c.opts.Service.Deny, "You have denied this."
	default:
		return outcome{}, protocol.Invalid("/decision", "must be approve or deny")
	}
	a, err := decide(v.ctx, v.Session.Operator, v.Query.Get("id"), typed(v.Form, "reason"))
	return outcome{ApprovalPage + a.ID, note{Text: text}}, err
}

// followLinkFromChat is middleware for links in notifications. A browser holds back the session's cookie when it
// follows a link from another site, so this answers with a page that loads the same address again, from this site.
// The page of an approval changes nothing when it is only loaded, and cannot be framed.
func (c *Console) followLinkFromChat(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		target := destination(r.URL.RequestURI())
		if r.Method != http.MethodGet || r.Header.Get("Sec-Fetch-Site") != "cross-site" ||
			!strings.HasPrefix(target, ApprovalPage) {
			next.ServeHTTP(w, r)
			return
		}
		c.continueAt(w, "Opening the approval", target)
	})
}
