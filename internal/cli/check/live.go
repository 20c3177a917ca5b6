package check

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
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
	// probeName stands for the delegate and the capability of the dry run. A DENY proves the key as well as an ALLOW.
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
)

// Probe is one signed call, made as the sidecar From would make it.
type Probe struct {
	From    string  `json:"from"`
	To      string  `json:"to"`
	URL     string  `json:"url"`
	Outcome Outcome `json:"outcome"`
	Message string  `json:"message"`
}

// TryLive calls, for each sidecar whose config loads, governance with a dry run and each peer
// with a capability query. Neither call changes anything.
func (r *Report) TryLive(ctx context.Context) {
	count := 0
	for _, s := range r.sidecars {
		count += 1 + len(s.Peers)
	}
	// The capacity keeps each probe in place while its goroutine fills it.
	r.Live = make([]Probe, 0, count)
	var group errgroup.Group
	group.SetLimit(probesAtOnce)
	for _, s := range r.sidecars {
		tlsConfig, err := s.TLS.Client()
		if r.fail(s.path, err) {
			continue
		}
		transport := httpx.NewTransport(tlsConfig, probeTimeout)
		transport.DisableKeepAlives = true
		client := &signedhttp.Client{Self: s.AppID, Transport: transport, MaxAnswer: s.Limits.MaxBody}
		for _, party := range append([]config.Peer{{AppID: protocol.GovernanceID, Endpoint: s.Governance}}, s.Peers...) {
			r.Live = append(r.Live, Probe{From: s.AppID, To: party.AppID, URL: party.URL})
			probe := &r.Live[len(r.Live)-1]
			group.Go(func() error {
				probe.Outcome, probe.Message = try(ctx, client, signedhttp.NewParty(party.AppID, party.URL, party.Keys))
				probe.Message = protocol.Label(probe.Message)
				return nil
			})
		}
	}
	_ = group.Wait()
	r.OK = r.Faults() == 0
}

func try(ctx context.Context, client *signedhttp.Client, to *signedhttp.Party) (Outcome, string) {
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
	return OutcomeWrongKey, fmt.Sprintf(
		"the clocks agree, so it lacks the key with fingerprint %s for %s, or the URL is not that of %s",
		to.Keys[0].Fingerprint(),
		self,
		to.AppID,
	)
}
