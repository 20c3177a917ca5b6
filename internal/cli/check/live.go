package check

import (
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"imdp/internal/platform/httpx"
	"imdp/internal/platform/signedhttp"
)

const (
	probeTimeout = 5 * time.Second
	probesAtOnce = 16
	// probeName is the delegate and the capability in the dry run. Governance will deny it, but a signed DENY shows
	// that the key is right.
	probeName = "imdp-check"
)

// Outcome says how a call to another party went.
type Outcome string

// The outcomes of a Probe.
const (
	OutcomeOK          Outcome = "ok"
	OutcomeWrongKey    Outcome = "wrong_key"
	OutcomeClockSkew   Outcome = "clock_skew"
	OutcomeUnreachable Outcome = "unreachable"
	OutcomeCertificate Outcome = "bad_certificate"
	OutcomeBadAnswer   Outcome = "bad_answer"
	// OutcomeGone means that the agent does not offer the tool or skill.
	OutcomeGone Outcome = "gone"
	// OutcomeDrifted means that the schemas of a tool are not those in the manifest.
	OutcomeDrifted Outcome = "drifted"
)

// Probe is one call, made as the sidecar From would make it.
type Probe struct {
	From string `json:"from"`
	// To is a party's app id, or "agent" for a call to the agent that serves Capability.
	To         string `json:"to"`
	Capability string `json:"capability_id,omitzero"`
	// URL is empty for an agent, since an agent's URL may hold a key.
	URL     string  `json:"url"`
	Outcome Outcome `json:"outcome"`
	Message string  `json:"message"`
}

// probeFunc makes one call, and describes how it went.
type probeFunc func(context.Context) []Probe

// TryLive makes calls that change nothing, for each sidecar whose config loads: a dry run at governance, a capability
// query at each peer, and a query for the tools or skills of each MCP server and A2A agent. An app that is known only
// from the directory is called by one sidecar, not by all, so that the calls do not grow with the square of the mesh.
// version is this program's, for the User-Agent.
func (r *Report) TryLive(ctx context.Context, version string) {
	var callers []caller
	var governanceCalls []probeFunc
	for _, s := range r.sidecars {
		tlsConfig, err := s.TLS.Client()
		if r.failed(s.path, err) {
			continue
		}
		transport := httpx.NewOutbound(tlsConfig, probeTimeout, version)
		defer transport.CloseIdleConnections()
		c := caller{s, &signedhttp.Client{Self: s.AppID, Transport: transport, MaxAnswer: s.Limits.MaxBody}}
		callers = append(callers, c)
		governanceCalls = append(governanceCalls, func(ctx context.Context) []Probe {
			// A connection left open for each of a thousand sidecars could use up the limit on open files.
			defer transport.CloseIdleConnections()
			return []Probe{c.tryGovernance(ctx)}
		})
	}
	var calls []probeFunc
	// Both maps are keyed by governance's URL. uncalled holds the apps of its directory that have no probe yet.
	directories, uncalled := map[string]directory{}, map[string]directory{}
	for i, atGovernance := range runProbes(ctx, governanceCalls) {
		c, url := callers[i], callers[i].Governance.URL
		// Only a sidecar that governance accepts would have the directory.
		var listed directory
		if atGovernance.Outcome == OutcomeOK && len(c.Identity) > 0 {
			if directories[url] == nil {
				apps, err := c.fetchDirectory(ctx)
				if err != nil {
					atGovernance.Outcome = OutcomeBadAnswer
					atGovernance.Message = "the key is accepted, but the directory cannot be fetched: " + err.Error()
				}
				directories[url], uncalled[url] = apps, maps.Clone(apps)
			}
			listed = directories[url]
		}
		calls = append(calls, func(context.Context) []Probe { return []Probe{atGovernance} })
		for _, peer := range c.Peers {
			peer.PublicKeys = listed[peer.AppID].PublicKeys
			calls = append(calls, c.peerProbe(peer.AppID, peer.Endpoint))
		}
		if _, ok := listed[c.AppID]; ok {
			calls = append(calls, c.takeUncalled(uncalled[url])...)
		}
		calls = append(calls, agentProbes(c.sidecarFile, version)...)
	}
	r.Live = runProbes(ctx, calls)
	r.OK = r.Faults() == 0
}

// takeUncalled returns a probe for each of the apps that c knows only from the directory, and removes those apps.
func (c caller) takeUncalled(apps directory) (calls []probeFunc) {
	for _, appID := range slices.Sorted(maps.Keys(apps)) {
		if appID != c.AppID && c.peers[appID] == nil {
			calls = append(calls, c.peerProbe(appID, apps[appID]))
			delete(apps, appID)
		}
	}
	return calls
}

// runProbes makes several calls at a time, and returns their probes in the order of the calls.
func runProbes(ctx context.Context, calls []probeFunc) []Probe {
	answers := make([][]Probe, len(calls))
	var group errgroup.Group
	group.SetLimit(probesAtOnce)
	for i, call := range calls {
		group.Go(func() error {
			answers[i] = call(ctx)
			return nil
		})
	}
	_ = group.Wait() // A call that fails is a Probe, not an error.
	return append([]Probe{}, slices.Concat(answers...)...)
}
