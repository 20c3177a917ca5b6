package check

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/config"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/protocol/identity"
	"imdp/internal/protocol/signing"
)

// caller calls governance and peers with the keys of one sidecar.
type caller struct {
	*sidecarFile
	client *signedhttp.Client
}

func (c caller) party(appID string, at config.Endpoint) *signedhttp.Party {
	return signedhttp.Self{AppID: c.AppID, Identity: c.Identity}.Party(appID, at, nil)
}

// send makes one signed call. If there is no good answer, it says why.
func (c caller) send(ctx context.Context, to *signedhttp.Party, call signedhttp.Call) ([]byte, Probe) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	probe := Probe{From: c.AppID, To: to.AppID, URL: to.URL, Outcome: OutcomeOK}
	answer, err := c.client.Do(ctx, to, call)
	if failed, ok := errors.AsType[*signedhttp.NoAnswer](err); ok {
		probe.Outcome, probe.Message = diagnose(failed, c.AppID, to)
		return nil, probe
	}
	if err := answer.Err(); err != nil {
		probe.Outcome, probe.Message = OutcomeBadAnswer, "the key is right, but "+err.Error()
	}
	return answer.Body, probe
}

// tryGovernance sends a dry run of a REQUEST.
func (c caller) tryGovernance(ctx context.Context) Probe {
	id := protocol.NewID(time.Now())
	_, probe := c.send(ctx, c.party(protocol.GovernanceID, c.Governance), signedhttp.Call{
		Kind:      protocol.TypeRequest,
		URL:       c.Governance.URL + protocol.PathRequest,
		RequestID: string(id),
		Body: protocol.Marshal(protocol.Request{
			Envelope: protocol.NewEnvelope(protocol.TypeRequest), DelegationID: id, AppID: c.AppID,
			Delegate: probeName, CapabilityID: probeName, TimeoutSeconds: 1, DryRun: true,
		}),
	})
	if probe.Outcome == OutcomeOK {
		probe.Message = "the key is accepted"
	}
	return probe
}

// directory holds the URL and the public keys of each app that has both.
type directory map[string]config.Endpoint

// fetchDirectory sends a dry run of a WATCH, which leaves no trace at governance.
func (c caller) fetchDirectory(ctx context.Context) (directory, error) {
	body, probe := c.send(ctx, c.party(protocol.GovernanceID, c.Governance), signedhttp.Call{
		Kind:      protocol.TypeWatch,
		URL:       c.Governance.URL + protocol.PathWatch,
		RequestID: probeName,
		Body: protocol.Marshal(protocol.Watch{
			Envelope: protocol.NewEnvelope(protocol.TypeWatch), WantsDirectory: true, DryRun: true,
		}),
	})
	if probe.Outcome != OutcomeOK {
		return nil, errors.New(probe.Message)
	}
	var answer protocol.WatchAnswer
	if protocol.Unmarshal(body, &answer) != nil || answer.Directory == nil {
		return nil, errors.New("its answer holds none")
	}
	apps := directory{}
	for _, app := range answer.Directory.Apps {
		at := config.Endpoint{URL: app.URL}
		for _, text := range app.PublicKeys {
			if key, err := identity.ParsePublic(text); err == nil {
				at.PublicKeys = append(at.PublicKeys, key)
			}
		}
		if at.URL != "" && len(at.PublicKeys) > 0 {
			apps[app.AppID] = at
		}
	}
	return apps, nil
}

// peerProbe sends a capability query.
func (c caller) peerProbe(appID string, at config.Endpoint) probeFunc {
	return func(ctx context.Context) []Probe {
		to, notCalled := c.party(appID, at), Probe{From: c.AppID, To: appID, URL: at.URL}
		switch {
		case to == nil:
			notCalled.Outcome = OutcomeWrongKey
			notCalled.Message = "its entry in `peers` has no `keys`, and no public key came from the directory"
			return []Probe{notCalled}
		case isPlaintext(at.URL) && !c.AllowPlaintext:
			notCalled.Outcome = OutcomeUnreachable
			notCalled.Message = "the directory's URL is plain text off loopback; use https://, or set allow_plaintext"
			return []Probe{notCalled}
		}
		body, probe := c.send(ctx, to, signedhttp.Call{
			Kind:      protocol.TypeCapabilityQuery,
			URL:       to.URL + protocol.PathCapabilities,
			RequestID: probeName,
		})
		if probe.Outcome != OutcomeOK {
			return []Probe{probe}
		}
		if offers, err := manifest.Parse(body, appID); err != nil {
			probe.Outcome, probe.Message = OutcomeBadAnswer, "the key is right, but the manifest is not: "+err.Error()
		} else {
			probe.Message = "offers " + countCapabilities(offers)
		}
		return []Probe{probe}
	}
}

// diagnose says why a call got no signed answer, and what to check.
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
	key := to.SigningKey()
	if key.From != nil {
		return OutcomeWrongKey, fmt.Sprintf("the clocks agree, so %s lacks %s among the `public_keys` of %s, "+
			"or does not have the identity %s, or the URL is not its own",
			to.AppID, key.From.Own, self, key.From.Theirs)
	}
	return OutcomeWrongKey, fmt.Sprintf("the clocks agree, so it lacks the key with fingerprint %s for %s, or the "+
		"URL is not that of %s", key.Fingerprint(), self, to.AppID)
}
