//go:build integration

package console_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/platform/async"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

const officePolicy = `
originators:
  - app_id: planner
    models: [small, medium]
    budget: {tokens: 900000, per: 24h, default_max_tokens: 8000}
    rate: {delegations: 120, per: 1h}
    may_delegate:
      - {id: research, to: researcher, capabilities: [compile-report], context_types: ["*"]}
      - {id: sources, to: "*", via: [researcher], capabilities: [search, translate], context_types: ["*"]}
  - app_id: helpdesk
    models: [small]
    budget: {tokens: 150000, per: 24h, default_max_tokens: 3000}
    may_delegate:
      - {id: answers, to: "*", capabilities: [search, translate, interpret], context_types: ["*"]}
      - {id: "<b>rule</b>", to: billing, capabilities: [quote], context_types: ["*"]}
`

// office is a mesh of real processes whose agents succeed, fail, hang and sub-delegate.
type office struct {
	*meshtest.Mesh
	t *testing.T
}

func newOffice(t *testing.T) *office {
	o := &office{t: t}
	agent := meshtest.Agent(o.work)
	o.Mesh = meshtest.New(t, meshtest.Spec{Policy: officePolicy, Apps: []meshtest.App{
		{ID: "planner"},
		{ID: "helpdesk"},
		{ID: "researcher", Agent: agent, Capabilities: meshtest.Capability("compile-report", "max_tokens: 12000")},
		{ID: "archive", Agent: agent, Capabilities: meshtest.Capability("search")},
		{
			ID:           "translator",
			Agent:        agent,
			Capabilities: meshtest.Capability("translate") + meshtest.Capability("interpret", "models: [large]"),
		},
		{ID: "billing", Agent: agent, Capabilities: meshtest.Capability("refund") + meshtest.Capability("quote")},
	}})
	return o
}

// work is the agent of every app. The task's input tells it what to do.
func (o *office) work(ctx context.Context, task *agentapi.Task) *agentapi.Answer {
	var given struct {
		Input string `json:"input"`
	}
	assert.Nil(o.t, protocol.Unmarshal(task.Context, &given))
	answer := &agentapi.Answer{Data: protocol.Raw(`{}`), Tokens: &protocol.Tokens{Total: 600 + rand.Int64N(2200)}}
	async.Sleep(ctx, 200*time.Millisecond+rand.N(400*time.Millisecond))
	switch given.Input {
	case "report":
		child := func(capability, input string) {
			_, _ = localclient.ForTask(task, o.Transport).
				Delegate(ctx, order(capability, input, ""), localclient.Options{Wait: meshtest.Patience})
		}
		child("search", "")
		var both sync.WaitGroup
		both.Go(func() { child("translate", "hang") })
		both.Go(func() { child("search", ""); child("refund", "") })
		both.Wait()
		child("translate", "")
		answer.Tokens.Total += 6000
	case "hang", "stay":
		<-ctx.Done()
		return nil
	case "":
	default:
		answer.Status = protocol.StatusFailed
		answer.Data = nil
		answer.Error = &protocol.Error{Code: protocol.Code(given.Input), Message: "as asked"}
	}
	return answer
}

func order(capability, input, user string) *agentapi.Request {
	r := meshtest.Request(capability, string(protocol.Marshal(input)))
	r.UserID = user
	if input == "hang" {
		r.TimeoutSeconds = new(2)
	}
	return r
}

func (o *office) ask(app, capability, input, user string) protocol.ID {
	d, err := o.Node(app).Delegate(o.t.Context(), order(capability, input, user), localclient.Options{})
	require.NoError(o.t, err)
	return d.DelegationID
}

func (o *office) finish(app, capability, input, user string) protocol.ID {
	return o.Node(app).Await(o.ask(app, capability, input, user)).DelegationID
}

// backdate writes a day of history into the ledger, because real processes would need a day to make it.
func (o *office) backdate() {
	s := newSite(o.t, o.Governance.Store, officePolicy, time.Now().Add(-24*time.Hour))
	random := rand.New(rand.NewPCG(1, 2))
	defer s.close()
	for hour := range 23 {
		s.advance(time.Hour)
		for range 1 + random.IntN(3) + max(6-max(hour-15, 15-hour), 0) {
			user := fmt.Sprint("u-", 1040+random.IntN(9))
			root := s.verify(s.ask(request("planner", protocol.NewID(s.now()), "researcher", "compile-report", user)))
			for _, to := range [][2]string{{"archive", "search"}, {"translator", "translate"}}[:1+random.IntN(2)] {
				id := root.DelegationID.Child(protocol.Chain{"planner", "researcher"})
				child := s.verify(s.ask(request("planner", id, to[0], to[1], "")))
				if random.IntN(20) == 0 {
					s.end(child, protocol.StatusTimeout, "", 0)
				} else {
					s.end(child, protocol.StatusSuccess, "", 500+random.Int64N(2000))
				}
			}
			s.end(root, protocol.StatusSuccess, "", 4000+random.Int64N(4000))
			search := s.verify(s.ask(request("helpdesk", protocol.NewID(s.now()), "archive", "search", user)))
			s.end(search, protocol.StatusSuccess, "", 500+random.Int64N(1000))
		}
	}
}
