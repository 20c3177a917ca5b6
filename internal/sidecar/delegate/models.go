package delegate

import (
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/config"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// SetModelGateways decides which base URLs for model calls the tasks that start from now on are given.
func (s *Service) SetModelGateways(gateways []config.ModelGateway) { s.gateways.Store(&gateways) }

// sidecarFor tells the agent of t how to reach this sidecar.
func (s *Service) sidecarFor(t *store.Task) agentapi.Sidecar {
	sidecar := agentapi.Sidecar{URL: s.opts.LocalURL, MCPURL: s.opts.LocalURL + "/mcp", Token: s.token(t)}
	gateways := s.gateways.Load()
	if gateways == nil {
		return sidecar
	}
	for _, gateway := range *gateways {
		switch gateway.API {
		case config.OpenAI:
			sidecar.OpenAIURL = s.opts.LocalURL + agentapi.PathOpenAI
		case config.Anthropic:
			sidecar.AnthropicURL = s.opts.LocalURL + agentapi.PathAnthropic
		}
	}
	return sidecar
}

// atLeastMetered returns the greater of the tokens that an agent has reported, which may be nil, and the metered ones.
// So the caller sees what was metered, and a governance server that takes no METER charges it too.
func atLeastMetered(reported *protocol.Tokens, metered protocol.Metered) *protocol.Tokens {
	if metered.Total() == 0 || reported != nil && reported.Used() > metered.Total() {
		return reported
	}
	return metered.Tokens()
}

// meteredUsage is an account as the local API shows it. It is nil if there is none.
func meteredUsage(a *store.Account) *agentapi.MeteredUsage {
	if a == nil {
		return nil
	}
	return &agentapi.MeteredUsage{
		TotalTokens: a.Spent.Total(), Models: a.Spent, Calls: a.Calls, ForfeitedCalls: a.Forfeited,
		CallsInFlight: a.InFlight, ReportOwed: !a.ReportAt.IsZero(),
	}
}
