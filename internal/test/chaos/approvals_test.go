package chaos

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/stretchr/testify/assert"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/governance/audit"
	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

// A job's verdict is a fact. If it has one, its root and its child both need approval, and the approver decides as it
// says.
const (
	approve = "approve"
	refuse  = "deny"

	verdictFact = "facts: {verdict: /input/verdict}"
	// vettedUser marks those jobs where a sidecar is released, because that is refused any work whose rule reads facts.
	vettedUser = "vetted"
)

// approvalRule lets an approval last as long as held work, so a sender who misses an order does not wait for hours.
func (w *world) approvalRule() string {
	condition := `facts.?verdict.orValue("") != ""`
	if w.released != "" {
		condition = fmt.Sprintf("user.id == %q", vettedUser)
	}
	return fmt.Sprintf(`      - {id: vetted, to: "*", capabilities: ["*"], context_types: ["*"],
         approval: {when: '%s', by: [finance], expires: %ds}}
`, condition, *holdSeconds)
}

// decideApprovals decides all that wait, and returns the time until it looks again.
func (w *world) decideApprovals(ctx context.Context) time.Duration {
	const pause = 25 * time.Millisecond
	replicas := w.replicas[protocol.GovernanceID]
	approver := replicas[w.approverTurn%len(replicas)].WithToken(meshtest.ApproverToken)
	w.approverTurn++
	// After any failure the approval is listed again, unless it has been decided or withdrawn.
	list, err := localclient.Get[decision.ApprovalList](ctx, approver, "/v1/approvals")
	if err != nil {
		return pause
	}
	for _, a := range list.Approvals {
		verdict := refuse
		if a.Facts == `{"verdict":"`+approve+`"}` {
			verdict = approve
			w.note(func(seen *witnessed) {
				if _, tried := seen.approved[a.DelegationID]; !tried {
					seen.approved[a.DelegationID] = time.Now()
				}
			})
		}
		path := "/v1/approvals/" + a.ID + "/" + verdict
		_, _ = localclient.Post[decision.Approval](ctx, approver, path, protocol.Raw(`{"reason": "as planned"}`))
	}
	return pause
}

// requestFor makes the REQUEST of a job's root, as its sender would.
func (w *world) requestFor(id protocol.ID, j job, sent protocol.Raw) *protocol.Request {
	offered, err := manifest.Load(filepath.Join(w.mesh.Dir, j.To+".manifest.yaml"), true)
	if !assert.NoError(w.t, err) {
		return &protocol.Request{}
	}
	capability := offered.Find(j.Capability)
	request := capability.Request(protocol.TypeRequest)
	request.DelegationID, request.AppID, request.Delegate, request.UserID = id, j.From, j.To, j.User
	request.ContextTypes = []string{"input"}
	request.ContextSHA256 = sent.SHA256()
	request.TimeoutSeconds = capability.MaxExecutionSeconds
	request.Facts, _ = capability.ReadFacts(sent)
	return request
}

// reuseApproval plays a sender that asks again under the approval of a root which is already running.
func (w *world) reuseApproval(ctx context.Context, task *agentapi.Task, j job) {
	request := w.requestFor(task.DelegationID, j, task.Context)
	request.CanWait = true
	if answer, _ := w.mesh.GovernanceAs(j.From).Decide(ctx, request); answer != nil && answer.Approval != nil {
		w.note(func(seen *witnessed) { seen.reuses++ })
	}
}

// checkApprovals asks the approver and the agents, whose times do not come from governance, and then the audit log.
func (c complaints) checkApprovals(e *evidence) {
	for _, s := range e.starts {
		at, approved := e.approved[s.id]
		c.unless(s.job.Verdict == "" || approved && at.Before(s.at), unapproved, "%s (%+v) started", s.id, s.job)
	}
	// unused holds the entry that approved each delegation, until its ALLOW.
	unused, used, given := map[protocol.ID]audit.Entry{}, map[protocol.ID]bool{}, map[string]bool{}
	for _, entry := range e.audit {
		id := entry.DelegationID
		if entry.Event == audit.EventApproval && entry.Outcome == string(ledger.ApprovalApproved) {
			c.unless(!given[entry.RuleID], approvalReused, "%s was given again, for %s", entry.RuleID, id)
			given[entry.RuleID] = true
			unused[id] = entry
		}
		isAllow := entry.Event == audit.EventRequest && entry.Outcome == string(protocol.Allow)
		if !isAllow || e.acknowledged[id.Root()].Verdict == "" {
			continue
		}
		approval, found := unused[id]
		c.unless(found || !used[id], approvalReused, "%s has a second ALLOW", id)
		c.unless(used[id] || found && approval.ContextSHA256 == entry.ContextSHA256, unapproved,
			"the ALLOW of %s follows no approval of its context", id)
		delete(unused, id)
		used[id] = true
	}
	denied := func(entry audit.Entry) bool { return entry.ReasonCode == protocol.ReasonApprovalDenied }
	c.unless(len(used) > 0 && slices.ContainsFunc(e.audit, denied), vacuous, "nothing was approved, or nothing denied")
	c.unless(e.reuses > 0, vacuous, "no sender asked again under an approval")
}
