package chaos

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
)

// breach is a guarantee that did not hold.
type breach string

const (
	lost                breach = "an acknowledged delegation or answer was lost"
	endedTwice          breach = "a delegation ended more than once"
	wrongEnd            breach = "a delegation did not end as its work did"
	wrongData           breach = "a result is not what the agent produced"
	startedTwice        breach = "work was started too often"
	ungoverned          breach = "work was started without a verified ALLOW"
	notSettled          breach = "a delegation was not settled exactly once"
	unbalanced          breach = "a budget does not balance"
	chainBroken         breach = "the audit chain is not whole"
	leftOwed            breach = "something is still owed"
	allowedInSuspension breach = "work was allowed during a suspension that matches it"
	leftRunning         breach = "stopped work was left running"
	unapproved          breach = "work ran without an approval that it needed"
	approvalReused      breach = "an approval was used twice"
	forgedGrant         breach = "a forged grant started work"
	staleGrant          breach = "a stale grant started work"
	replayedGrant       breach = "a replayed grant started work"
	foreignGrant        breach = "a grant for another context started work"
	vacuous             breach = "too little succeeded for the run to show anything"
)

type complaints map[breach][]string

func (c complaints) unless(holds bool, b breach, format string, args ...any) {
	if !holds {
		c[b] = append(c[b], fmt.Sprintf(format, args...))
	}
}

// report fails the test with the first few cases of each breach.
func (c complaints) report(t *testing.T) {
	t.Helper()
	for kind, cases := range c {
		t.Errorf("%s (%d):\n  %s", kind, len(cases), strings.Join(cases[:min(len(cases), 5)], "\n  "))
	}
}

func check(e *evidence) complaints {
	c := complaints{}
	c.checkAcknowledged(e)
	for id, d := range e.delegations {
		c.checkEnd(e, e.acknowledged[id.Root()], d)
		c.checkData(e, d)
	}
	c.checkStarts(e)
	c.checkSuspensions(e)
	c.checkStopped(e)
	c.checkApprovals(e)
	c.checkGrants(e)
	c.checkChain(e)
	c.checkLedger(e)
	c.checkSubstance(e)
	c.unless(len(e.owed) == 0, leftOwed, "%q", e.owed)
	for id, task := range e.tasks {
		c.unless(task.Status.Ended() && !task.ResultOwed, leftOwed, "task %s is %s", id, task.State)
		// An order to stop leaves a refusal, even for a delegation whose sender died before storing it.
		known := e.delegations[id] != nil || task.State == agentapi.TaskRefused
		c.unless(known, lost, "the sender of task %s does not know it", id)
	}
	return c
}

func (c complaints) checkAcknowledged(e *evidence) {
	c.unless(len(e.refusals) == 0, lost, "calls were refused: %q", e.refusals[:min(len(e.refusals), 5)])
	roots := map[int]int{}
	for id, j := range e.acknowledged {
		c.unless(e.delegations[id] != nil, lost, "%s is gone", id)
		if id.Root() == id {
			roots[j.N]++
		}
	}
	for _, j := range e.jobs {
		c.unless(roots[j.N] == 1, lost, "job %d has %d delegations", j.N, roots[j.N])
	}
	for id, d := range e.delegations {
		_, known := e.acknowledged[id.Root()]
		c.unless(known, startedTwice, "%s is a second delegation under some Idempotency-Key", id)
		c.unless(d.Status.Ended(), lost, "%s is still %s", id, d.Status)
		for _, seen := range e.ends[id] {
			c.unless(seen == endOf(d), endedTwice, "%s was %s and is %s", id, seen, endOf(d))
		}
	}
	for line, times := range e.loggedEnds {
		c.unless(times == 1, endedTwice, "%q was logged %d times for %s", line.Message, times, line.ID)
	}
}

// checkEnd checks that the job's fate or a crash explains how the delegation ended. A lost message would show as a
// TIMEOUT with no explanation.
func (c complaints) checkEnd(e *evidence, j job, d *agentapi.Delegation) {
	id, code, task := d.DelegationID, codeOf(d.Error), e.tasks[d.DelegationID]
	root := id.Root() == id
	// A child is stopped if its parent ends in any way other than by the agent's own answer.
	parentCut := false
	if parent := e.tasks[id.Root()]; !root {
		parentCut = parent.Status != protocol.StatusSuccess && codeOf(parent.Error) != codeRefused || j.Fate == stall ||
			j.Fate == cancel
	}
	stopped := e.mayBeStopped(d)
	explained, ownEnd := false, true
	switch code {
	case "":
		explained = d.Status == protocol.StatusSuccess && (!root || j.Fate != fail)
	case codeRefused:
		explained = root && j.Fate == fail
	case protocol.CodeExecutionInterrupted:
		explained = !idempotent(d.CapabilityID) || task.Attempt == 3
	case protocol.CodeCancelled:
		explained, ownEnd = root && j.Fate == cancel || parentCut || stopped, false
	case protocol.CodeDeadlineExceeded:
		explained, ownEnd = j.Fate == stall, false
	case protocol.CodeGovernanceDenied:
		explained = (parentCut || stopped) && d.Error.ReasonCode == protocol.ReasonChain ||
			stopped && d.Error.ReasonCode == protocol.ReasonSuspended ||
			j.Verdict == refuse && d.Error.ReasonCode == protocol.ReasonApprovalDenied
		ownEnd = false
	}
	c.unless(explained, wrongEnd, "%s (%+v) ended %s %v, and its task is %+v", id, j, d.Status, d.Error, task)
	c.unless(!ownEnd || task.Status == d.Status && codeOf(task.Error) == code, wrongEnd,
		"%s ended %s %s, and its task is %+v",
		id, d.Status, code, task)
	for _, sub := range d.SubDelegations {
		child := e.delegations[sub.DelegationID]
		c.unless(child != nil && child.Status == sub.Status, wrongEnd, "%s lists %s as %s, which it is not",
			id, sub.DelegationID, sub.Status)
	}
	if parent := e.delegations[id.Root()]; !root && parent != nil && parent.Status == protocol.StatusSuccess {
		listed := slices.ContainsFunc(parent.SubDelegations, func(sub protocol.SubDelegation) bool {
			return sub.DelegationID == id
		})
		c.unless(listed, wrongEnd, "the parent of %s does not list it", id)
	}
}

func (c complaints) checkData(e *evidence, d *agentapi.Delegation) {
	id, result := d.DelegationID, d.Result
	if d.LateResult != nil {
		result = d.LateResult.Result
	}
	c.unless(len(e.taken[id]) <= 1, endedTwice, "%d answers to %s were acknowledged", len(e.taken[id]), id)
	if e.sentByRelease(d) && deniedAsSuspended(d) {
		// The release repeats a REQUEST after a crash, and takes a denial to mean that the work never began. It then
		// keeps 0 tokens, whatever the result says.
		return
	}
	sameTokens := func(a *agentapi.Answer) bool { return reflect.DeepEqual(a.Tokens, d.Tokens) }
	sameData := func(a *agentapi.Answer) bool {
		return sameTokens(a) && (result == nil && a.Data == nil || result != nil && bytes.Equal(a.Data, result.Data))
	}
	if d.Status == protocol.StatusSuccess || result != nil {
		c.unless(result != nil && slices.ContainsFunc(e.answers[id], sameData), wrongData, "%s has %s",
			id, protocol.Marshal(d))
	}
	if d.Tokens != nil && d.Tokens.Used() > 0 {
		c.unless(slices.ContainsFunc(e.answers[id], sameTokens), wrongData, "no agent reported the %d tokens of %s",
			d.Tokens.Used(), id)
	}
	for _, taken := range e.taken[id] {
		c.unless(sameTokens(taken.Answer) && (taken.late || sameData(taken.Answer)), lost,
			"the answer to %s was acknowledged, and it has %s",
			id, protocol.Marshal(d))
	}
}

func (e *evidence) sentByRelease(d *agentapi.Delegation) bool {
	return e.hasReleased && d.DelegationID.Chain(d.Originator).Sender() == oldApp
}

// deniedAsSuspended reports whether a delegation's end, or its late result, is a denial because of a stop.
func deniedAsSuspended(d *agentapi.Delegation) bool {
	denial := d.Error
	if codeOf(denial) != protocol.CodeGovernanceDenied && d.LateResult != nil {
		denial = d.LateResult.Error
	}
	return denial != nil && denial.ReasonCode == protocol.ReasonSuspended
}

// checkStarts counts by job and not by id, so a second delegation for the same work counts too.
func (c complaints) checkStarts(e *evidence) {
	type work struct {
		job int
		app string
	}
	attempts := map[work][]int{}
	for _, s := range e.starts {
		key, limit := work{s.job.N, s.app}, 1
		if idempotent(s.capability) {
			limit = 3
		}
		c.unless(len(attempts[key]) < limit && !slices.Contains(attempts[key], s.attempt), startedTwice,
			"%s (%s) got attempt %d after %v", s.id, s.capability, s.attempt, attempts[key])
		attempts[key] = append(attempts[key], s.attempt)
		c.unless(s.job == e.acknowledged[s.id.Root()], wrongData, "the agent got %+v for %s", s.job, s.id)
		c.unless(e.tasks[s.id].Attempt >= s.attempt, lost, "the start of %s was not stored", s.id)
	}
}

// checkSubstance checks that enough work succeeded. A mesh that fails every delegation would pass all other checks.
func (c complaints) checkSubstance(e *evidence) {
	succeeded, stopped, seen := 0, 0, map[string]bool{}
	for _, d := range e.delegations {
		seen[string(d.Status)] = true
		if d.Status == protocol.StatusSuccess {
			succeeded++
			seen[d.CapabilityID], seen[fmt.Sprint("depth ", d.DelegationDepth)] = true, true
		} else if e.mayBeStopped(d) {
			stopped++
		}
	}
	c.unless(3*succeeded >= 2*(len(e.delegations)-stopped) && stopped < succeeded, vacuous,
		"%d of %d, with %d stopped", succeeded, len(e.delegations), stopped)
	wanted := []string{"depth 2", string(protocol.StatusTimeout), string(protocol.StatusFailed)}
	for _, what := range append(wanted, capabilities...) {
		c.unless(seen[what], vacuous, "there was no %s", what)
	}
}
