package check

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/config"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/protocol/signing"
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
// query at each peer, and a query for the tools or skills of each MCP server and A2A agent.
// version is this program's, for the User-Agent.
func (r *Report) TryLive(ctx context.Context, version string) {
	var calls []probeFunc
	for _, s := range r.sidecars {
		tlsConfig, err := s.TLS.Client()
		if r.failed(s.path, err) {
			continue
		}
		transport := httpx.NewOutbound(tlsConfig, probeTimeout, version)
		defer transport.CloseIdleConnections()
		client := &signedhttp.Client{Self: s.AppID, Transport: transport, MaxAnswer: s.Limits.MaxBody}
		calls = append(calls, partyProbe(client, protocol.GovernanceID, s.Governance))
		for _, peer := range s.Peers {
			calls = append(calls, partyProbe(client, peer.AppID, peer.Endpoint))
		}
		calls = append(calls, agentProbes(s, version)...)
	}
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
	r.Live = append([]Probe{}, slices.Concat(answers...)...)
	r.OK = r.Faults() == 0
}

func partyProbe(client *signedhttp.Client, appID string, at config.Endpoint) probeFunc {
	return func(ctx context.Context) []Probe {
		outcome, message := callParty(ctx, client, signedhttp.NewParty(appID, at.URL, at.Keys))
		return []Probe{{From: client.Self, To: appID, URL: at.URL, Outcome: outcome, Message: message}}
	}
}

func callParty(ctx context.Context, client *signedhttp.Client, to *signedhttp.Party) (Outcome, string) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	call := signedhttp.Call{
		Kind:      protocol.TypeCapabilityQuery,
		URL:       to.URL + protocol.PathCapabilities,
		RequestID: probeName,
	}
	if to.AppID == protocol.GovernanceID {
		id := protocol.NewID(time.Now())
		call = signedhttp.Call{
			Kind:      protocol.TypeRequest,
			URL:       to.URL + protocol.PathRequest,
			RequestID: string(id),
			Body: protocol.Marshal(protocol.Request{
				Envelope: protocol.NewEnvelope(protocol.TypeRequest), DelegationID: id, AppID: client.Self,
				Delegate: probeName, CapabilityID: probeName, TimeoutSeconds: 1, DryRun: true,
			}),
		}
	}
	answer, err := client.Do(ctx, to, call)
	if failed, ok := errors.AsType[*signedhttp.NoAnswer](err); ok {
		return diagnose(failed, client.Self, to)
	}
	if err := answer.Err(); err != nil {
		return OutcomeBadAnswer, "the key is right, but " + err.Error()
	}
	if to.AppID == protocol.GovernanceID {
		return OutcomeOK, "the key is accepted"
	}
	offers, err := manifest.Parse(answer.Body, to.AppID)
	if err != nil {
		return OutcomeBadAnswer, "the key is right, but the manifest is not: " + err.Error()
	}
	return OutcomeOK, "offers " + countCapabilities(offers)
}

func diagnose(failed *signedhttp.NoAnswer, self string, to *signedhttp.Party) (Outcome, string) {
	if certificate, ok := errors.AsType[*tls.CertificateVerificationError](failed); ok {
		return OutcomeCertificate, fmt.Sprintf("%v; check tls.ca, and the names in the certificate", certificate.Err)
	}
	switch {
	case failed.Status == 0:
		return OutcomeUnreachable, failed.Error() + "; check that it runs, and the URL"
	case failed.Status != http.StatusUnauthorized:
		return OutcomeBadAnswer, failed.Error() + "; check that the URL is its `listen` address"
	case failed.Skew.Abs() >= signing.MaxSkew:
		return OutcomeClockSkew, failed.Error()
	}
	return OutcomeWrongKey, fmt.Sprintf("the clocks agree, so it lacks the key with fingerprint %s for %s, or the "+
		"URL is not that of %s", to.Keys[0].Fingerprint(), self, to.AppID)
}
