package delegate

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/peerclient"
	"imdp/internal/sidecar/store"
)

// Arrival is a DELEGATE, with what its signed request said beside it.
type Arrival struct {
	*protocol.Delegate
	Sender      *signedhttp.Party
	HeaderDepth string
	Traceparent string
}

// Accept answers a DELEGATE (RFC 6.2), once the answer is stored. A refusal is final for
// its id; with no refusal and no error the task is accepted; an error means try again.
func (s *Service) Accept(ctx context.Context, m Arrival) (refusal *protocol.Error, err error) {
	if m.DelegationID.Validate() != nil {
		return m.Validate(), nil
	}
	contextSHA256 := m.Context.Payload.SHA256()
	t := &store.Task{
		Ref: store.NewTaskRef(
			m.Sender.AppID,
			m.DelegationID,
		),
		Originator:   protocol.Label(m.Originator),
		CapabilityID: protocol.Label(m.CapabilityID),
		CreatedAt:    store.Now(),
		Terms:        store.TaskTerms{Fingerprint: fingerprint(m.Delegate, contextSHA256)},
	}
	if known, refusal, err := s.firstAnswer(ctx, t); known || err != nil {
		return refusal, err
	}
	if s.draining.Load() {
		return nil, protocol.Errorf(protocol.CodeUnavailable, "this sidecar is shutting down").RetryAfter(1)
	}
	t.Terms.Span = store.Span(s.opts.Tracer.Open(m.Traceparent))
	stored, refusal, err := s.consider(ctx, m, t, contextSHA256)
	if refusal != nil {
		stored, err = s.refuse(t, refusal)
	}
	if err != nil {
		return nil, err
	}
	if !stored {
		// A twin, or a CANCEL, got there first.
		_, refusal, err = s.firstAnswer(ctx, t)
	}
	return refusal, err
}

// fingerprint covers all of a DELEGATE but its two time fields, which shrink on each resend.
func fingerprint(m *protocol.Delegate, contextSHA256 string) string {
	same := *m
	same.TimeoutSeconds, same.MaxExecutionSeconds, same.Context.Payload = 0, nil, nil
	sum := sha256.Sum256(append(protocol.Marshal(&same), contextSHA256...))
	return hex.EncodeToString(sum[:16])
}

// firstAnswer is the answer that the id has had, if it is known.
func (s *Service) firstAnswer(ctx context.Context, t *store.Task) (known bool, refusal *protocol.Error, err error) {
	first, err := s.store.Task(ctx, t.Ref)
	switch {
	case first == nil:
		return false, nil, err
	case first.Terms.Fingerprint != "" && first.Terms.Fingerprint != t.Terms.Fingerprint:
		return true, protocol.Errorf(
			protocol.CodeDelegationConflict,
			"this delegation_id was used before, with other content",
		), nil
	case first.State == agentapi.TaskRefused:
		return true, first.Failure, nil
	}
	return true, nil, nil
}

func (s *Service) refuse(t *store.Task, refusal *protocol.Error) (stored bool, err error) {
	t.State, t.Status, t.Failure, t.Deadline, t.Payload = agentapi.TaskRefused, protocol.StatusRejected, refusal, t.CreatedAt, nil
	if stored, err = s.store.Admit(t); stored {
		s.account(t)
	}
	return stored, err
}

// consider applies the checks in their fixed order, and stores the task if it passes them all.
func (s *Service) consider(
	ctx context.Context,
	m Arrival,
	t *store.Task,
	contextSHA256 string,
) (stored bool, refusal *protocol.Error, err error) {
	capability, types, refusal := s.check(m)
	if refusal != nil {
		return false, refusal, nil
	}
	leave, refusal, err := s.makeRoom(ctx, capability)
	if refusal != nil || err != nil {
		return false, refusal, err
	}
	defer leave()

	seconds := min(m.TimeoutSeconds, capability.MaxExecutionSeconds)
	if m.MaxExecutionSeconds != nil {
		seconds = min(seconds, *m.MaxExecutionSeconds)
	}
	// The terms are this manifest's own, so an originator can neither skip governance nor understate a cost.
	verify := capability.Request(protocol.TypeVerify)
	verify.DelegationID, verify.AppID, verify.Delegate = m.DelegationID, m.Originator, s.opts.AppID
	verify.ContextTypes, verify.ContextSHA256, verify.TimeoutSeconds, verify.Traceparent = types, contextSHA256, seconds, t.Terms.Span.Self
	decision, err := s.opts.Governance.Decide(ctx, verify)
	if final := protocol.AsError(err); final != nil {
		return false, protocol.Errorf(protocol.CodeGovernanceDenied, "governance refused to verify the delegation: %s", final.Message).
				Bounded(),
			nil
	} else if err != nil {
		logFor(s.opts.Log.Warn(), t).Err(err).Msg("cannot VERIFY with governance; the sender is told to try again")
		return false, nil, protocol.Errorf(protocol.CodeGovernanceUnavailable, "%s cannot reach governance", s.opts.AppID).
			RetryAfter(1)
	} else if denial := decision.Denial(); denial != nil {
		return false, denial.Bounded(), nil
	}

	if t.Terms.Contract, err = s.store.KeepContract(capability); err != nil {
		return false, nil, err
	}
	t.Deadline, t.Payload = t.CreatedAt.Add(time.Duration(seconds)*time.Second), m.Context.Payload
	t.Terms.CallbackURL, t.Terms.Governance = m.CallbackURL, *decision.Governance
	stored, err = s.admit(t, leave)
	return stored, nil, err
}

// check tests form, depth, chain, callback, capability and context.
func (s *Service) check(m Arrival) (capability *manifest.Capability, types []string, refusal *protocol.Error) {
	if refusal = m.Validate(); refusal != nil {
		return nil, nil, refusal
	}
	if refusal = m.CheckChain(m.Sender.AppID, s.opts.AppID, m.HeaderDepth); refusal != nil {
		return nil, nil, refusal
	}
	if !peerclient.CallbackAllowed(m.Sender, m.CallbackURL) {
		return nil, nil, protocol.Errorf(
			protocol.CodeCallbackNotAllowed,
			"callback_url must be the `url` that %s has for %s, plus %s, or one of its `callback_urls`; compare that with public_url",
			s.opts.AppID,
			m.Sender.AppID,
			protocol.PathResult,
		)
	}
	if capability = s.offered.Load().manifest.Find(m.CapabilityID); capability == nil {
		return nil, nil, protocol.Errorf(
			protocol.CodeCapabilityNotFound,
			"%s does not offer %s",
			s.opts.AppID,
			m.CapabilityID,
		)
	}
	types, refusal = s.checkContext(m.Context, capability)
	return capability, types, refusal
}

// checkContext trusts no sender to have scoped the context (RFC 8.4).
func (s *Service) checkContext(sent protocol.Context, capability *manifest.Capability) ([]string, *protocol.Error) {
	if err := sent.Payload.CheckNesting("a context value", s.opts.Limits.MaxNesting, 1); err != nil {
		err.Code = protocol.CodeContextInvalid
		return nil, err
	}
	given, err := scope.Split(sent.Payload)
	if err != nil {
		return nil, err
	}
	types, err := given.Check(capability.ScopeInputs())
	if err != nil {
		return nil, err
	}
	for _, contextType := range types {
		version := capability.Input(contextType).SchemaVersion
		at := slices.IndexFunc(
			sent.Sources,
			func(source protocol.Source) bool { return source.ContextType == contextType },
		)
		if at < 0 {
			err = protocol.Invalid("/context/acp_sources", "must describe %s", contextType)
		} else if !manifest.SameMajor(sent.Sources[at].SchemaVersion, version) {
			err = protocol.Invalid(
				fmt.Sprintf("/context/acp_sources/%d/schema_version", at),
				"must have the same major version as %s",
				version,
			)
		}
		if err != nil {
			err.Code = protocol.CodeContextInvalid
			return nil, err
		}
	}
	return types, nil
}

// admit stores the task. If the agent has room, the same commit starts it; leave then frees its place in the queue.
func (s *Service) admit(t *store.Task, leave func()) (stored bool, err error) {
	r := s.reserve(t.CapabilityID, store.Item{Ref: string(t.Ref), Size: int64(len(t.Payload))}, false)
	if r == nil {
		t.State = agentapi.TaskQueued
		defer s.toDispatch.Raise()
		return s.store.Admit(t)
	}
	leave()
	t.State, t.Attempt, t.Owner = agentapi.TaskStarted, 1, r.epoch
	if stored, err = s.store.Admit(t); !stored || !s.group.Go(func(context.Context) { s.attempt(r, t) }) {
		s.giveUp(r, err)
	}
	return stored, err
}
