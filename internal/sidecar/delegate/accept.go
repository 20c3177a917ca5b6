package delegate

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// refusalsPerSecond is the rate, and also the burst, at which one sender's refused messages are stored.
const refusalsPerSecond = 200

// errRepeated ends the checks of a DELEGATE whose id already has an answer.
var errRepeated = errors.New("the delegation id already has an answer")

// Arrival is a DELEGATE together with the facts from its signed request.
type Arrival struct {
	*protocol.Delegate
	Sender      *signedhttp.Party
	HeaderDepth string
	Traceparent string
	// Grant is the sealed grant that came with it, if any.
	Grant string

	// arrived is set by accept.
	arrived *arrivedContext
}

// Accept answers a DELEGATE (RFC 6.2), and returns once the answer is stored. A refusal is final for its id.
// An error means that the sender should try again. With neither, the task is accepted. The result is its
// encoded DELEGATE_RESULT, if the sender takes that as the answer and the task has ended quickly.
func (s *Service) Accept(ctx context.Context, m Arrival) (result []byte, refusal *protocol.Error, err error) {
	if m.DelegationID.Validate() != nil {
		return nil, m.Validate(), nil
	}
	s.confirmResults(m.Sender.AppID, m.StoredResults)
	waiting, refusal, err := s.accept(ctx, m)
	return s.awaitResult(ctx, waiting), refusal, err
}

func (s *Service) accept(ctx context.Context, m Arrival) (waiting *reply, refusal *protocol.Error, err error) {
	m.arrived = readContext(m.Context.Payload)
	t := &store.Task{
		Ref:          store.NewTaskRef(m.Sender.AppID, m.DelegationID),
		Originator:   protocol.Label(m.Originator),
		CapabilityID: protocol.Label(m.CapabilityID),
		CreatedAt:    s.store.Now(),
		Terms:        store.TaskTerms{Fingerprint: fingerprint(m.Delegate, m.arrived.sha256)},
	}
	// Only a sender's first try has a grant, so its id is nearly always new. If not, authorize or the commit finds out.
	if m.Grant == "" {
		if known, refusal, err := s.earlierAnswer(ctx, t); known || err != nil {
			return nil, refusal, err
		}
	}
	admitted, refusal, err := s.checkAndAdmit(ctx, m, t)
	if refusal != nil {
		admitted.stored, err = s.refuse(t, refusal)
	}
	if admitted.stored {
		return admitted.reply, refusal, nil
	}
	// A copy of this message, or a CANCEL, may have been stored first.
	known, refusal, readErr := s.earlierAnswer(ctx, t)
	if known {
		return nil, refusal, nil
	}
	return nil, nil, cmp.Or(err, readErr)
}

// fingerprint covers all of a DELEGATE except the fields that may change each time that it is sent again.
func fingerprint(m *protocol.Delegate, contextSHA256 string) string {
	fixed := *m
	fixed.TimeoutSeconds = 0
	fixed.MaxExecutionSeconds = nil
	fixed.Context.Payload = nil
	fixed.TakesResult = false
	fixed.StoredResults = nil
	sum := sha256.Sum256(append(protocol.Marshal(&fixed), contextSHA256...))
	return hex.EncodeToString(sum[:16])
}

// earlierAnswer returns the answer that is stored for the task's id, if there is one.
func (s *Service) earlierAnswer(ctx context.Context, t *store.Task) (known bool, refusal *protocol.Error, err error) {
	earlier, err := s.store.Task(ctx, t.Ref)
	switch {
	case earlier == nil:
		return false, nil, err
	case earlier.Terms.Fingerprint != "" && earlier.Terms.Fingerprint != t.Terms.Fingerprint:
		refusal = protocol.Errorf(protocol.CodeDelegationConflict,
			"this delegation_id was used before, with other content")
	case earlier.State == agentapi.TaskRefused:
		refusal = earlier.Failure
	}
	return true, refusal, nil
}

// refuse stores a refusal. If the sender is over its rate of refusals, it stores nothing and returns OVERLOADED.
func (s *Service) refuse(t *store.Task, refusal *protocol.Error) (stored bool, err error) {
	if !s.refusals.Allow(t.Ref.Sender()) {
		s.opts.Metrics.Shed("refusals")
		return false, protocol.Errorf(protocol.CodeOverloaded,
			"%s stores at most %d refused messages a second for each sender, and would refuse this one with %s",
			s.opts.AppID, refusalsPerSecond, refusal.Code).RetryAfter(1)
	}
	return s.storeRefusal(t, refusal)
}

func (s *Service) storeRefusal(t *store.Task, refusal *protocol.Error) (stored bool, err error) {
	t.State = agentapi.TaskRefused
	t.Status = protocol.StatusRejected
	t.Failure = refusal.Bounded()
	t.Deadline = t.CreatedAt
	stored, err = s.store.Admit(t)
	if stored {
		s.observeEnd(t)
	}
	return stored, err
}

func (s *Service) logThrottled(sender string, count int) {
	s.opts.Log.Warn().Str("sender", sender).Int("count", count).
		Msg("refused messages came faster than they are stored; these were answered with 429")
}

// admission says what has become of a DELEGATE.
type admission struct {
	// stored is false if another answer was stored for its id first.
	stored bool
	// reply is set if the answer is to wait for the result.
	reply *reply
}

// checkAndAdmit applies the checks in their fixed order, and stores the task if it passes them all.
func (s *Service) checkAndAdmit(
	ctx context.Context, m Arrival, t *store.Task,
) (admitted admission, refusal *protocol.Error, err error) {
	if s.draining.Load() {
		return admitted, nil, protocol.Errorf(protocol.CodeUnavailable, "this sidecar is shutting down").RetryAfter(1)
	}
	t.Terms.Span = store.Span(s.opts.Tracer.Open(m.Traceparent))
	earlier, refusal, err := s.continueTurn(ctx, m, t)
	if refusal != nil || err != nil {
		return admitted, refusal, err
	}
	capability, types, refusal := s.check(m, earlier)
	if refusal != nil {
		return admitted, refusal, nil
	}
	leaveQueue, refusal, err := s.enterQueue(ctx, capability)
	if refusal != nil || err != nil {
		return admitted, refusal, err
	}
	defer leaveQueue()

	seconds := min(m.TimeoutSeconds, capability.MaxExecutionSeconds)
	if m.MaxExecutionSeconds != nil {
		seconds = min(seconds, *m.MaxExecutionSeconds)
	}
	t.Deadline = t.CreatedAt.Add(time.Duration(seconds) * time.Second)
	request, refusal := s.describe(t, capability, m.arrived, types)
	if refusal != nil {
		return admitted, refusal, nil
	}
	if t.Terms.Contract, err = s.store.KeepContract(capability); err != nil {
		return admitted, nil, err
	}
	t.Terms.CallbackURL = m.CallbackURL
	t.Terms.AcceptedBy, _ = s.store.Epoch()

	rechecks := s.rechecks.Load()
	r, refusal, err := s.authorize(ctx, t, request, m, earlier)
	if refusal != nil || err != nil {
		return admitted, refusal, err
	}
	t.Payload = m.Context.Payload
	if r == nil {
		admitted.stored, err = s.admitQueued(t)
	} else {
		// The agent has room, so one commit both accepts the task and starts it.
		leaveQueue()
		t.ContextNotStored = !capability.Idempotent
		admitted, err = s.admitStarted(t, r, m.TakesResult)
	}
	if admitted.stored && s.rechecks.Load() != rechecks {
		// The open tasks were listed for a recheck after this one's VERIFY, and perhaps before its commit.
		s.spawn(func() { retry(s.calls, func() error { return s.recheck(s.calls, t) }) })
	}
	return admitted, nil, err
}

// authorize gives a task governance's terms, and returns a run if the task can start now. A grant is enough only for a
// task that can. Any other needs the answer to its VERIFY first.
func (s *Service) authorize(
	ctx context.Context, t *store.Task, request *protocol.Request, m Arrival, earlier *earlierTurn,
) (r *run, refusal *protocol.Error, err error) {
	item := sqldb.Item{Ref: string(t.Ref), Size: int64(len(m.Context.Payload))}
	if terms := s.openGrant(m.Grant, request); terms != nil && earlier.checkUser(terms) == nil {
		if r = s.reserve(t.CapabilityID, item, false); r != nil {
			t.Terms.Governance = *terms
			t.OwesVerify = true
			return r, nil, nil
		}
	}
	if m.Grant != "" {
		// This may be a repeat, whose VERIFY could put a false denial in the audit log.
		if known, _, err := s.earlierAnswer(ctx, t); known || err != nil {
			return nil, nil, cmp.Or(err, errRepeated)
		}
	}
	terms, refusal, err := s.verify(ctx, t, request)
	if terms == nil {
		return nil, refusal, err
	}
	if refusal = earlier.checkUser(terms); refusal != nil {
		return nil, refusal, nil
	}
	t.Terms.Governance = *terms
	return s.reserve(t.CapabilityID, item, false), nil, nil
}

func (s *Service) admitQueued(t *store.Task) (stored bool, err error) {
	t.State = agentapi.TaskQueued
	stored, err = s.store.Admit(t)
	s.toDispatch.Raise()
	if reason := s.waitingReason(t.CapabilityID); stored && reason != "" {
		s.reportWaiting(t.Ref, reason)
	}
	return stored, err
}

func (s *Service) admitStarted(t *store.Task, r *run, takesResult bool) (admitted admission, err error) {
	t.State = agentapi.TaskStarted
	t.Attempt = 1
	t.Owner = r.epoch
	admitted.stored, err = s.store.Admit(t)
	if admitted.stored && t.OwesVerify {
		s.toVerify.Raise()
	}
	if admitted.stored && takesResult {
		admitted.reply = s.expectQuickResult(r)
	}
	if !admitted.stored || !s.spawn(func() { s.attempt(r, t) }) {
		s.abandon(r, err)
	}
	return admitted, err
}
