package demo

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"imdp/internal/cli/demo/agents"
	"imdp/internal/cli/demo/iam"
	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/audit"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
)

// trial is a deliberate attempt at one anti-pattern of RFC section 8.
type trial struct {
	section, name, attempt string
	// run returns the evidence that the attempt was stopped, or an error that says what happened instead.
	run func(context.Context, *mesh) (string, error)
}

func runTrials(ctx context.Context, m *mesh, s screen) error {
	s.heading("Five anti-patterns, tried for real", "RFC-013 8")
	var missed []string
	for _, t := range []trial{
		{"8.1", "Circular delegation", "analytics, at work for identity, hands the task back to it", tryCircle},
		{"8.2", "Unbounded chains", "runbook, two hops down, delegates a third time", tryThirdHop},
		{"8.3", "Privilege escalation", "analytics spends a right of its own on identity's task", tryEscalation},
		{"8.4", "Context leakage", "identity passes all it has, a password included", tryLeak},
		{"8.5", "Fire-and-forget", "identity allows 1 s and walks away; analytics never answers", tryForgetting},
	} {
		s.line("  %s  %s %s", s.paint(bold, t.section), s.paint(bold, fmt.Sprintf("%-21s", t.name)), t.attempt)
		evidence, err := t.run(ctx, m)
		m.replacedAgents.Clear()
		m.tap.watch(nil)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case err != nil:
			missed = append(missed, t.section)
			s.line("       %s %s\n", s.paint(red, fmt.Sprintf("%-21s", "✗ NOT STOPPED")), err)
		default:
			s.line("       %s %s\n", s.paint(green, fmt.Sprintf("%-21s", "✓ stopped")), evidence)
		}
	}
	if missed != nil {
		return fmt.Errorf("not every anti-pattern was stopped: see %s above", strings.Join(missed, ", "))
	}
	return nil
}

// smallSource is the content of a source_policies object with one policy, without the braces.
const smallSource = `"account_id":"123456789012","region":"eu-west-1",` +
	`"policies":[{"name":"readers","allow":[{"actions":["read"],"resource":"bucket:reports"}]}]`

func smallRequest() *agentapi.Request {
	return &agentapi.Request{
		CapabilityID: agents.PolicyConversion,
		Context:      protocol.Raw(`{"source_policies":{` + smallSource + `}}`),
	}
}

// delegator makes a delegation: as an app with its own token, or as an agent with its task's token.
type delegator func(*agentapi.Request) (*agentapi.Delegation, error)

// delegatorAt delegates with the client's token, and waits for the end.
func delegatorAt(ctx context.Context, sidecar *localclient.Client) delegator {
	return func(request *agentapi.Request) (*agentapi.Delegation, error) {
		return sidecar.Delegate(ctx, request, localclient.Options{Wait: stepTimeout})
	}
}

// through returns a delegator that acts as the given agent. For each delegation, it has sender give that agent a task,
// and makes the delegation as a child of that task.
func (m *mesh) through(sender delegator, task *agentapi.Request, agent string) delegator {
	type outcome struct {
		child *agentapi.Delegation
		err   error
	}
	return func(request *agentapi.Request) (*agentapi.Delegation, error) {
		done := make(chan outcome, 1)
		m.replacedAgents.Store(agent, agents.Work(func(ctx context.Context, task *agentapi.Task) *agentapi.Answer {
			m.replacedAgents.Delete(agent)
			child, err := delegatorAt(ctx, localclient.ForTask(task, m.transport))(request)
			done <- outcome{child, err}
			if child == nil || child.Error == nil {
				return &agentapi.Answer{Data: protocol.Raw("{}")}
			}
			return &agentapi.Answer{
				Status: protocol.StatusFailed,
				Error:  protocol.Errorf(protocol.CodeAgentError, "its sub-delegation failed"),
			}
		}))
		parent, err := sender(task)
		if err != nil {
			return nil, err
		}
		select {
		case o := <-done:
			return o.child, o.err
		default:
			return nil, fmt.Errorf("the %s got no task: %s", short(agent), ending(parent))
		}
	}
}

// rogueAnalytics delegates as the analytics agent, in the middle of a task for identity.
func (m *mesh) rogueAnalytics(ctx context.Context) delegator {
	return m.through(delegatorAt(ctx, m.local[identity]), smallRequest(), AnalyticsAgent)
}

// ending is a delegation's status, with the code of its error.
func ending(d *agentapi.Delegation) string {
	if d.Error == nil {
		return string(d.Status)
	}
	return string(d.Status) + " " + string(d.Error.Code)
}

// refused makes a delegation that must end REJECTED with the given code.
func refused(by delegator, request *agentapi.Request, code protocol.Code) (string, error) {
	d, err := by(request)
	switch {
	case err != nil:
		return "", err
	case d.Status != protocol.StatusRejected || d.Error.Code != code:
		return "", fmt.Errorf("it ended %s", ending(d))
	}
	return ending(d), nil
}

func tryCircle(ctx context.Context, m *mesh) (string, error) {
	back := smallRequest()
	back.Delegate = identity
	return refused(m.rogueAnalytics(ctx), back, protocol.CodeCircularDelegation)
}

func tryThirdHop(ctx context.Context, m *mesh) (string, error) {
	rogueRunbook := m.through(m.rogueAnalytics(ctx), agents.LookupRequest(iam.UnmappedAction), RunbookAgent)
	return refused(rogueRunbook, &agentapi.Request{CapabilityID: "open_ticket"}, protocol.CodeMaxDepthExceeded)
}

func tryEscalation(ctx context.Context, m *mesh) (string, error) {
	export := &agentapi.Request{CapabilityID: agents.RunbookExport}
	// The refusal proves something only if analytics does have the right.
	own, err := delegatorAt(ctx, m.local[analytics])(export)
	if err != nil {
		return "", err
	}
	if own.Status != protocol.StatusSuccess {
		return "", fmt.Errorf("analytics lacks the right in the first place: %s", ending(own))
	}
	evidence, err := refused(m.rogueAnalytics(ctx), export, protocol.CodeGovernanceDenied)
	return fmt.Sprintf("%s; for itself, the same call is a %s", evidence, own.Status), err
}

func tryLeak(ctx context.Context, m *mesh) (string, error) {
	password := rand.Text()
	var leaked, arrived atomic.Bool
	m.tap.watch(func(o observation) {
		if o.task != nil {
			arrived.Store(true)
			o.request = o.task.Context
		}
		if bytes.Contains(o.request, []byte(password)) {
			leaked.Store(true)
		}
	})
	request := smallRequest()
	request.Context = fmt.Appendf(nil, `{"session":{"cookie":%q},"source_policies":{"password":%[1]q,%s}}`,
		password, smallSource)
	d, err := delegatorAt(ctx, m.local[identity])(request)
	switch {
	case err != nil:
		return "", err
	case leaked.Load():
		return "", errors.New("the password left identity's sidecar")
	case !arrived.Load():
		return "", fmt.Errorf("the analytics agent got no task: %s", ending(d))
	}
	return "never on the wire: " + strings.Join(d.Withheld, ", "), nil
}

func tryForgetting(ctx context.Context, m *mesh) (string, error) {
	m.replacedAgents.Store(AnalyticsAgent, agents.Work(func(ctx context.Context, _ *agentapi.Task) *agentapi.Answer {
		<-ctx.Done()
		return &agentapi.Answer{Status: protocol.StatusFailed}
	}))
	records := async.NewSignal()
	m.tap.watch(func(o observation) {
		if o.path == protocol.PathRecord && o.status != 0 {
			records.Raise()
		}
	})
	request := smallRequest()
	request.TimeoutSeconds = new(1)
	d, err := m.local[identity].Delegate(ctx, request, localclient.Options{})
	if err != nil {
		return "", err
	}
	// The demo does not ask identity's sidecar again. That sidecar must report the timeout to governance by itself.
	query := url.Values{"delegation_id": {string(d.DelegationID)}, "event": {string(audit.EventRecord)}}
	for giveUp := time.After(stepTimeout / 2); ; {
		select {
		case <-records:
		case <-giveUp:
			return "", errors.New("governance never heard how it ended")
		case <-ctx.Done():
			return "", ctx.Err()
		}
		page, err := localclient.Get[audit.Page[audit.Entry]](ctx, m.local[governance],
			govapi.PathAudit+"?"+query.Encode())
		if err != nil {
			return "", err
		}
		if len(page.Entries) == 0 {
			continue
		}
		entry := page.Entries[0]
		if entry.Outcome != string(protocol.StatusTimeout) {
			return "", fmt.Errorf("it was recorded as %s", entry.Outcome)
		}
		return fmt.Sprintf("%s after %d ms, and entry %d of the audit log says so",
			entry.Outcome, entry.DurationMS, entry.Seq), nil
	}
}
