package demo

import (
	"context"
	"fmt"
	"time"

	"imdp/internal/cli/demo/agents"
	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
)

// showStop has the analytics agent work without end, suspends its app at governance, and waits until the agent's call
// is aborted. It then lifts the suspension.
func showStop(ctx context.Context, m *mesh, s screen) error {
	s.heading("The stop button", "imdp suspend")
	working, called := context.WithCancel(ctx)
	defer called()
	running, aborted := context.WithCancel(ctx)
	defer aborted()
	m.replacedAgents.Store(AnalyticsAgent, agents.Work(func(call context.Context, _ *agentapi.Task) *agentapi.Answer {
		called()
		<-call.Done()
		aborted()
		return &agentapi.Answer{Status: protocol.StatusFailed}
	}))
	defer m.replacedAgents.Clear()
	d, err := m.local[identity].Delegate(ctx, smallRequest(), localclient.Options{})
	if err != nil {
		return err
	}
	<-working.Done()
	s.line("  analytics works without end, so an operator suspends it at governance.")
	start := time.Now()
	suspension, err := localclient.Post[decision.Suspended](ctx, m.local[governance], govapi.PathSuspensions,
		decision.SuspendRequest{App: analytics, Reason: "the demo's agent does not stop"})
	if err != nil {
		return err
	}
	<-running.Done()
	took := time.Since(start)
	if d, err = m.local[identity].Get(ctx, d.DelegationID, stepTimeout); err != nil {
		return err
	}
	if d.Error == nil || d.Error.Code != protocol.CodeCancelled {
		return fmt.Errorf("the suspended work ended %s", ending(d))
	}
	denial, err := refused(delegatorAt(ctx, m.local[identity]), smallRequest(), protocol.CodeGovernanceDenied)
	if err != nil {
		return fmt.Errorf("new work was not denied during the suspension: %w", err)
	}
	s.line("  %s Its call was aborted after %d ms, and identity got %s.",
		s.paint(green, "✓"), took.Milliseconds(), ending(d))
	s.line("  %s New work was %s until the operator resumed it.\n", s.paint(green, "✓"), denial)
	_, err = localclient.Delete[ledger.Suspension](ctx, m.local[governance], govapi.PathSuspensions+"/"+suspension.ID)
	return err
}
