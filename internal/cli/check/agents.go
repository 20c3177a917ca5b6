package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/config"
	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
	"imdp/internal/sidecar"
	"imdp/internal/sidecar/backend"
)

// How long an agent may take to say what it offers. A program gets longer, since a package runner may have to
// download it first.
const (
	serverTimeout  = 10 * time.Second
	programTimeout = 2 * time.Minute
)

// Describe asks the MCP server or A2A agent of a capability what it offers, as the sidecar would call it.
// It starts no work there. The capability must have run.mcp or run.a2a.
func Describe(
	ctx context.Context,
	c *config.Sidecar,
	capability *manifest.Capability,
	version string,
) ([]backend.Offer, error) {
	tlsConfig, err := c.TLS.Client()
	if err != nil {
		return nil, err
	}
	agent := sidecar.NewBackend(capability, backend.Options{
		MaxAnswer: c.Limits.MaxBody, TLS: tlsConfig, CA: c.TLS.CA, Version: version, Log: zerolog.Nop(),
	})
	defer agent.Close()
	timeout := serverTimeout
	if capability.Run.MCP != nil && capability.Run.MCP.URL == "" {
		timeout = programTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	offers, err := agent.(backend.Describer).Describe(ctx)
	for i, offer := range offers {
		offers[i].InputSchema = withoutNullLists(offer.InputSchema)
		offers[i].OutputSchema = withoutNullLists(offer.OutputSchema)
	}
	return offers, err
}

// withoutNullLists removes "properties": null and "required": null from the top of a schema. Servers that are written
// in Go send those for a tool that has none, but JSON Schema does not allow them.
func withoutNullLists(schema protocol.Raw) protocol.Raw {
	var all members
	_ = protocol.Unmarshal(schema, &all) // A schema that is not an object has no keywords.
	count := len(all)
	maps.DeleteFunc(all, func(keyword string, value protocol.Raw) bool {
		return value == nil && (keyword == "properties" || keyword == "required")
	})
	if len(all) == count {
		return schema
	}
	return protocol.Marshal(all)
}

// OfferName is the MCP tool or A2A skill that a capability stands for, or "" if it names none.
func OfferName(c *manifest.Capability) string {
	switch {
	case c.Run.MCP != nil:
		return c.Run.MCP.Tool
	case c.Run.A2A != nil:
		return c.Run.A2A.Skill
	}
	return ""
}

// SameAgent reports whether two capabilities reach one agent in the same way, whichever tool or skill each uses.
func SameAgent(a, b *manifest.Capability) bool {
	return reflect.DeepEqual(agentOf(a.Run), agentOf(b.Run))
}

func agentOf(run manifest.Run) manifest.Run {
	if run.MCP != nil {
		run.MCP = &manifest.MCPRun{URL: run.MCP.URL, Command: run.MCP.Command}
	}
	if run.A2A != nil {
		run.A2A = &manifest.A2ARun{URL: run.A2A.URL}
	}
	return run
}

// agentProbes has one function for each agent of the sidecar that can be asked without starting work.
func agentProbes(s *sidecarFile, version string) []probeFunc {
	if s.offers == nil {
		return nil
	}
	var groups [][]*manifest.Capability
	for _, c := range s.offers.Capabilities {
		if c.Run.MCP == nil && c.Run.A2A == nil {
			continue
		}
		at := slices.IndexFunc(groups, func(group []*manifest.Capability) bool { return SameAgent(group[0], c) })
		if at < 0 {
			groups = append(groups, []*manifest.Capability{c})
		} else {
			groups[at] = append(groups[at], c)
		}
	}
	var probes []probeFunc
	for _, group := range groups {
		probes = append(probes, func(ctx context.Context) []Probe { return probeAgent(ctx, s, group, version) })
	}
	return probes
}

// probeAgent asks one agent, and compares its answer with each of the capabilities that it serves.
func probeAgent(ctx context.Context, s *sidecarFile, capabilities []*manifest.Capability, version string) []Probe {
	offers, err := Describe(ctx, s.Sidecar, capabilities[0], version)
	var probes []Probe
	for _, c := range capabilities {
		probe := Probe{From: s.AppID, To: "agent", Capability: c.ID}
		switch {
		case err == nil:
			probe.Outcome, probe.Message = compareOffer(c, offers)
		case backend.IsNotStarted(err) || errors.Is(err, context.DeadlineExceeded):
			probe.Outcome, probe.Message = OutcomeUnreachable, err.Error()
		default:
			probe.Outcome, probe.Message = OutcomeBadAnswer, err.Error()
		}
		probes = append(probes, probe)
	}
	return probes
}

func compareOffer(c *manifest.Capability, offers []backend.Offer) (Outcome, string) {
	name := OfferName(c)
	if name == "" {
		return OutcomeOK, "the agent answers"
	}
	var names []string
	for _, offer := range offers {
		names = append(names, offer.Name)
	}
	at := slices.Index(names, name)
	if at < 0 {
		return OutcomeGone, fmt.Sprintf("the agent does not offer %q%s; remove the capability, or correct its `run`",
			name, yamlfile.Suggest(name, names))
	}
	if c.Run.MCP == nil {
		return OutcomeOK, fmt.Sprintf("the agent offers %q", name)
	}
	drift, withheld := compareSchemas(c, offers[at])
	if drift != "" {
		return OutcomeDrifted, drift + "; edit the capability, or remove it and run `imdp add` again"
	}
	return OutcomeOK, cmp.Or(withheld, fmt.Sprintf("the agent offers %q as declared", name))
}
