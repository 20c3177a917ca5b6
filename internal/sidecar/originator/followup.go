package originator

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"imdp/internal/capability/manifest"
	"imdp/internal/capability/scope"
	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

// planFollowUp is makePlan for a draft that continues a conversation. Whatever is wrong with the turn that it
// continues, or with its answer, is an error, so it makes no delegation and leaves a question open.
func (s *Service) planFollowUp(ctx context.Context, given *draft) (plan, error) {
	request := given.request
	earlier, err := s.findEarlier(ctx, given)
	if err != nil {
		return plan{}, err
	}
	draft := *given
	draft.Delegate = earlier.Delegate
	draft.CapabilityID = earlier.CapabilityID
	draft.Terms.Session = earlier.Terms.Session
	draft.Terms.Turn = earlier.Terms.Next(earlier.ID, request.Answer != nil)
	if request.Answer != nil {
		if draft.answer, err = s.scopeAnswer(request, earlier); err != nil {
			return plan{}, err
		}
		if draft.context, err = s.questionContext(ctx, earlier.ID); err != nil {
			return plan{}, err
		}
	}
	if err := s.checkReplicasCanSend(ctx, "a follow-up"); err != nil {
		return plan{}, err
	}
	p, err := s.planDraft(ctx, &draft)
	if err == nil && p.capability != nil && !p.capability.CanContinue {
		s.opts.Catalog.Invalidate(p.Delegate)
		return plan{}, errPeerCannotContinue(p.Delegate)
	}
	return p, err
}

// findEarlier returns the turn that a draft continues, if it may.
func (s *Service) findEarlier(ctx context.Context, draft *draft) (*store.Delegation, error) {
	request := draft.request
	earlier, err := s.store.DelegationBrief(ctx, request.Continues)
	if err != nil {
		return nil, err
	}
	if earlier == nil || !draft.hasSameCaller(earlier) {
		return nil, protocol.Errorf(protocol.CodeNotFound, "there is no delegation with this id that this caller "+
			"may continue; a follow-up must be for the same user, and come within `retention`")
	}
	const same = "must be left out, or be that of the delegation that is continued"
	if refusal := protocol.First(
		checkContinuable(earlier),
		protocol.Require(request.Delegate == "" || request.Delegate == earlier.Delegate, "/delegate", same),
		protocol.Require(request.CapabilityID == "" || request.CapabilityID == earlier.CapabilityID,
			"/capability_id", same),
	); refusal != nil {
		return nil, refusal
	}
	return earlier, nil
}

// hasSameCaller reports whether earlier has the draft's originator and user. A user's token is taken at its word here.
// Governance verifies it, and the delegate compares the users that governance names.
func (draft *draft) hasSameCaller(earlier *store.Delegation) bool {
	if draft.parent != nil {
		return draft.parent.Owns(earlier)
	}
	return earlier.Parent == "" && earlier.Terms.ClaimedUser() == draft.Terms.ClaimedUser()
}

func checkContinuable(earlier *store.Delegation) *protocol.Error {
	switch {
	case !earlier.Status.Ended():
		return protocol.Errorf(protocol.CodeCannotContinue, "%s has not ended; wait for it, or cancel it", earlier.ID)
	case earlier.Status == protocol.StatusRejected && earlier.ErrorAuthor == protocol.AuthorSidecar:
		advice := "delegate the work again"
		if earlier.Terms.Continues != "" {
			advice = "continue " + string(earlier.Terms.Continues)
		}
		return protocol.Errorf(protocol.CodeCannotContinue,
			"%s was refused before it reached its agent; %s", earlier.ID, advice)
	case earlier.Terms.TurnsBefore+1 >= protocol.MaxTurns:
		return protocol.ErrTooManyTurns()
	}
	return nil
}

func errPeerCannotContinue(peer string) *protocol.Error {
	return protocol.Errorf(protocol.CodeCannotContinue,
		"the sidecar of %s cannot continue a conversation; all its replicas must be upgraded", peer)
}

// explainFollowUpRefusal rewords the refusal of a peer that does not know the message type of a follow-up.
func explainFollowUpRefusal(d *store.Delegation, refusal *protocol.Error) *protocol.Error {
	isAboutType := func(detail protocol.Detail) bool { return detail.Path == "/message_type" }
	if d.Terms.Continues != "" && slices.ContainsFunc(refusal.Details, isAboutType) {
		return errPeerCannotContinue(d.Delegate)
	}
	return refusal
}

// scopeAnswer prunes and validates an answer by the schema of its question. The payload is an object that holds only
// the answer. The paths of an error point into the request.
func (s *Service) scopeAnswer(request *Submission, asking *store.Delegation) (*scope.Scoped, error) {
	if asking.Question == nil {
		return nil, protocol.Errorf(protocol.CodeCannotContinue,
			"%s asked no question; send a context in place of an answer", asking.ID)
	}
	if closed := asking.Asked.CheckOpen(s.store.Now()); closed != nil {
		return nil, closed
	}
	input, refusal := manifest.AnswerInput(asking.Question.Schema)
	if refusal != nil {
		return nil, refusal
	}
	inputs := []scope.Input{input}
	given := protocol.ObjectOf(protocol.AnswerType, request.Answer)
	scoped, refusal := s.scopeObject(given, inputs)
	if refusal != nil && refusal.Code == protocol.CodeContextInvalid && request.Lenient {
		scoped, refusal = s.scopeObject(scope.Coerce(given, inputs), inputs)
	}
	if refusal != nil {
		refusal.Message = strings.Replace(refusal.Message, "context /"+protocol.AnswerType, "answer", 1)
		for i, detail := range refusal.Details {
			refusal.Details[i].Path = strings.Replace(detail.Path, "/"+protocol.AnswerType, "/answer", 1)
		}
		return nil, refusal
	}
	return &scoped, nil
}

func (s *Service) scopeObject(object protocol.Raw, inputs []scope.Input) (scope.Scoped, *protocol.Error) {
	if refusal := object.CheckNesting("the answer", s.opts.Limits.MaxNesting, 1); refusal != nil {
		return scope.Scoped{}, refusal
	}
	given, refusal := scope.Split(object)
	if refusal != nil {
		return scope.Scoped{}, refusal
	}
	return given.Scope(inputs)
}

// questionContext returns the context that was sent with a question's turn.
func (s *Service) questionContext(ctx context.Context, id protocol.ID) (scope.Context, error) {
	kept, err := s.store.QuestionContext(ctx, id)
	if err != nil {
		return scope.Context{}, err
	}
	if kept == nil {
		// The question was closed a moment ago.
		closed := protocol.ErrQuestionExpired()
		if asking, _ := s.store.DelegationBrief(ctx, id); asking != nil && asking.Asked.AnsweredBy != "" {
			closed = protocol.ErrQuestionAnswered(asking.Asked.AnsweredBy)
		}
		return scope.Context{}, closed
	}
	// It has been scoped, so it can be split.
	given, _ := scope.Split(kept)
	return given, nil
}

// withAnswer adds a scoped answer to a scoped context. If that context came with an earlier answer, scoping has dropped
// it, as it drops every type that the capability does not declare.
func withAnswer(sent, answer scope.Scoped) scope.Scoped {
	payload := answer.Payload
	if len(sent.Types) > 0 {
		members := bytes.TrimSuffix(bytes.TrimSpace(sent.Payload), []byte("}"))
		payload = slices.Concat(members, []byte(","), answer.Payload[1:])
	}
	isEarlierAnswer := func(path string) bool { return path == "/"+protocol.AnswerType }
	return scope.Scoped{
		Payload:  payload,
		Types:    append(sent.Types, protocol.AnswerType),
		Withheld: append(slices.DeleteFunc(sent.Withheld, isEarlierAnswer), answer.Withheld...),
	}
}

// questionOf returns a delegation's question as its caller sees it, or nil.
func (s *Service) questionOf(d *store.Delegation) *agentapi.Question {
	if d.Question == nil {
		return nil
	}
	return &agentapi.Question{
		Question:   *d.Question,
		Status:     d.Asked.StatusAt(s.store.Now()),
		ExpiresAt:  d.EndedAt.Add(protocol.QuestionLifetime),
		AnsweredBy: d.Asked.AnsweredBy,
	}
}
