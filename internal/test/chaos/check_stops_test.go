package chaos

import (
	"slices"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/governance/audit"
	"imdp/internal/protocol"
)

// clockSlack allows for stored times, which are rounded, and follow the database's clock.
const clockSlack = 100 * time.Millisecond

// mayBeStopped reports whether the operator cancelled a delegation, or a matching suspension was in force at some time
// of its life.
func (e *evidence) mayBeStopped(d *agentapi.Delegation) bool {
	root := d.DelegationID.Root()
	j := e.acknowledged[root]
	from := d.CreatedAt
	if parent := e.delegations[root]; parent != nil {
		from = parent.CreatedAt
	}
	return j.Fate == stop || slices.ContainsFunc(e.suspensions, func(s *suspension) bool {
		return s.matches(j, root != d.DelegationID) &&
			from.Before(s.resumed.Add(clockSlack)) && d.EndedAt.After(s.requested.Add(-clockSlack))
	})
}

// checkSuspensions checks that no matching work was allowed during a suspension. It asks the audit log, which is in
// the order of the decisions, and the agents, whose times do not come from governance.
func (c complaints) checkSuspensions(e *evidence) {
	for _, s := range e.suspensions {
		find := func(event audit.Event) int {
			return slices.IndexFunc(e.audit, func(a audit.Entry) bool { return a.Event == event && a.RuleID == s.id })
		}
		matches := func(id protocol.ID) bool {
			// The cheater's delegations have no job, and nor has an early REQUEST whose sender died before its commit.
			j, known := e.acknowledged[id.Root()]
			return s.All || known && s.matches(j, id != id.Root())
		}
		from, to := find(audit.EventSuspend), find(audit.EventResume)
		if from < 0 || to < from {
			c.unless(false, lost, "the suspension %q is not in the audit log", s.id)
			continue
		}
		for _, entry := range e.audit[from:to] {
			c.unless(entry.Outcome != string(protocol.Allow) || !matches(entry.DelegationID), allowedInSuspension,
				"the %s of %s, during %+v", entry.Event, entry.DelegationID, s.SuspendRequest)
		}
		for _, call := range e.starts {
			d := e.delegations[call.id]
			during := d != nil && d.CreatedAt.After(s.acknowledged.Add(clockSlack)) && call.at.Before(s.resuming)
			c.unless(!during || !matches(call.id), allowedInSuspension,
				"%s was made and started during %+v", call.id, s.SuspendRequest)
		}
	}
}

// checkStopped checks that stopped work did not go on. The agents of some jobs never answer, so if an order is lost
// on either side, that side ends at its deadline.
func (c complaints) checkStopped(e *evidence) {
	for id, d := range e.delegations {
		if e.acknowledged[id.Root()].held() {
			c.unless(d.Status != protocol.StatusTimeout && e.tasks[id].Status != protocol.StatusTimeout, leftRunning,
				"%s ended %s, and its task %s", id, d.Status, e.tasks[id].Status)
		}
	}
	stopped := slices.ContainsFunc(e.audit, func(entry audit.Entry) bool {
		return entry.Event == audit.EventStop && !isCheat(entry.DelegationID)
	})
	c.unless(stopped, vacuous, "governance stopped nothing")
	c.unless(len(e.suspensions) > 0, vacuous, "there was no suspension")
}
