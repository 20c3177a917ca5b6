package originator

import (
	"cmp"
	"context"

	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// keepUserToken gives a new root delegation the token of its request, if there is one.
func (s *Service) keepUserToken(d *store.Delegation, token protocol.UserToken) {
	if token != "" {
		d.Terms.UserTokenSHA256 = protocol.Raw(token).SHA256()
		d.Terms.UserSubjectSHA256 = subjectSHA256(token)
		d.SealedUserToken = s.opts.Governance.Seal(token, d.ID)
	}
}

// subjectSHA256 is empty if there is no token.
func subjectSHA256(token protocol.UserToken) string {
	if token == "" {
		return ""
	}
	return protocol.Raw(token.ClaimedSubject()).SHA256()
}

// decide sends the REQUEST of d with its user token. An ALLOW that does not say that the token was verified becomes a
// DENY, and the RECORD of that refusal releases its tokens.
func (s *Service) decide(ctx context.Context, d *store.Delegation, r *protocol.Request) (*protocol.Decision, error) {
	if d.Terms.UserTokenSHA256 == "" {
		return s.opts.Governance.Decide(ctx, r)
	}
	// The token is gone once governance has answered. A repeat gets the first answer without it.
	r.UserToken = s.opts.Governance.Unseal(d.SealedUserToken, d.ID)
	decision, err := s.opts.Governance.Decide(ctx, r)
	if err != nil || decision.Decision != protocol.Allow || decision.Governance.UserVerified {
		return decision, err
	}
	reason := "governance did not verify user_token; it must be upgraded, and have `users` in its config"
	if r.UserToken == "" {
		reason = "governance has not verified user_token, and this sidecar no longer has it; delegate again"
	}
	return &protocol.Decision{Decision: protocol.Deny, ReasonCode: protocol.ReasonUserToken, Reason: reason}, nil
}

// waitsForIssuer reports whether err is governance's answer that it cannot check a token yet.
func waitsForIssuer(err error) bool { return signedhttp.CodeOf(err) == protocol.CodeIssuerUnavailable }

// checkRefreshedToken returns an error unless the draft may be given the earlier delegation of the same request. Both
// tokens name the same subject, but anyone can write such a token. So a new one is shown to governance in a dry run.
func (s *Service) checkRefreshedToken(ctx context.Context, earlier *store.Delegation, draft *draft) error {
	if earlier.Terms.UserTokenSHA256 == draft.Terms.UserTokenSHA256 {
		return nil
	}
	token := draft.request.UserToken
	// Only the token matters. The policy's verdict on the other terms is ignored.
	decision, err := s.opts.Governance.Decide(ctx, &protocol.Request{
		Envelope:       protocol.NewEnvelope(protocol.TypeRequest),
		DelegationID:   draft.ID,
		AppID:          draft.Originator,
		Delegate:       cmp.Or(earlier.Delegate, draft.Originator),
		CapabilityID:   earlier.CapabilityID,
		TimeoutSeconds: 1,
		UserToken:      token,
		DryRun:         true,
	})
	const repeated = "this Idempotency-Key was used with another user_token, and the new one "
	switch {
	case err != nil:
		return protocol.Errorf(protocol.CodeUnavailable,
			repeated+"cannot be checked yet: %s", s.reasonFor(err)).RetryAfter(1)
	case decision.VerifiedUserID != "" && decision.VerifiedUserID == token.ClaimedSubject():
		return nil
	case decision.ReasonCode == protocol.ReasonUserToken:
		return protocol.Errorf(protocol.CodeForbidden, repeated+"is refused: %s", decision.Reason)
	}
	return protocol.Errorf(protocol.CodeForbidden, repeated+"was not verified")
}
