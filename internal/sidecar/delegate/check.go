package delegate

import (
	"fmt"
	"slices"

	"imdp/internal/capability/manifest"
	"imdp/internal/capability/scope"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/peerclient"
)

// check tests the form, depth, chain, callback, capability and context of a DELEGATE.
// It returns the capability and the context types that were sent.
func (s *Service) check(m Arrival, earlier *earlierTurn) (*manifest.Capability, []string, *protocol.Error) {
	if refusal := m.Validate(); refusal != nil {
		return nil, nil, refusal
	}
	if refusal := m.CheckChain(m.Sender.AppID, s.opts.AppID, m.HeaderDepth); refusal != nil {
		return nil, nil, refusal
	}
	if !peerclient.CallbackAllowed(m.Sender, m.CallbackURL) {
		return nil, nil, protocol.Errorf(protocol.CodeCallbackNotAllowed,
			"callback_url must be the `url` that %s has for %s, plus %s, or one of its `callback_urls`; "+
				"compare that with public_url", s.opts.AppID, m.Sender.AppID, protocol.PathResult)
	}
	capability := s.offered.Load().manifest.Find(m.CapabilityID)
	if capability == nil {
		return nil, nil, protocol.Errorf(protocol.CodeCapabilityNotFound,
			"%s does not offer %s", s.opts.AppID, m.CapabilityID)
	}
	types, refusal := s.checkContext(m, capability, earlier.inputs(capability))
	return capability, types, refusal
}

// checkContext does not trust the sender to have pruned the context (RFC 8.4).
func (s *Service) checkContext(
	m Arrival, capability *manifest.Capability, inputs []scope.Input,
) ([]string, *protocol.Error) {
	if m.arrived.malformed != nil {
		return nil, m.arrived.malformed
	}
	given := m.arrived.members
	if err := given.CheckNesting(s.opts.Limits.MaxNesting); err != nil {
		err.Code = protocol.CodeContextInvalid
		return nil, err
	}
	types, err := given.Check(inputs)
	if err != nil {
		return nil, err
	}
	for _, contextType := range types {
		if err := checkSource(m.Context.Sources, contextType, capability.SchemaVersion(contextType)); err != nil {
			err.Code = protocol.CodeContextInvalid
			return nil, err
		}
	}
	return types, nil
}

// checkSource tests that the sender describes an input, with a compatible version of its schema.
func checkSource(sources []protocol.Source, contextType, version string) *protocol.Error {
	i := slices.IndexFunc(sources, func(source protocol.Source) bool { return source.ContextType == contextType })
	if i < 0 {
		return protocol.Invalid("/context/acp_sources", "must describe %s", contextType)
	}
	if !manifest.SameMajor(sources[i].SchemaVersion, version) {
		return protocol.Invalid(fmt.Sprintf("/context/acp_sources/%d/schema_version", i),
			"must have the same major version as %s", version)
	}
	return nil
}
