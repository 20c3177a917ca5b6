package explain

import (
	"cmp"
	"strings"

	"imdp/internal/client/agentapi"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
)

// Diagnose fills in RefusedBy and Fix, for this hop and all hops below it.
func (h *Hop) Diagnose() {
	for _, child := range h.Children {
		child.Diagnose()
	}
	words := strings.NewReplacer("{originator}", h.Originator, "{from}", h.From, "{to}", cmp.Or(h.To, "a peer"),
		"{capability}", h.CapabilityID)
	switch {
	case h.Status == protocol.StatusRejected:
		h.RefusedBy = words.Replace(h.refuser())
	case h.Status == protocol.StatusRunning && h.WaitingReason != "":
		h.Fix = words.Replace("if this lasts, see that {to} and its agent are up; " +
			"`imdp get` with this id and the config of {to} shows more")
	case h.Status == protocol.StatusPending && h.WaitingFor == agentapi.WaitingForApproval && h.Approval != nil:
		h.Fix = "an operator must decide, with governance's config: `imdp approvals " + h.Approval.ID +
			"` shows it, and `imdp approve` or `imdp deny` decides"
	case h.Status == protocol.StatusPending && h.WaitingFor != "":
		h.Fix = words.Replace("if this lasts, `imdp peers` at {from} shows who does not answer")
	case h.Status == ledger.StatusExpired:
		h.Fix = words.Replace("{from} never recorded an end; start its sidecar, and see that it reaches governance")
	}
	if h.Error == nil || protocol.IsQuestion(h.Status, h.Error.Code) {
		return
	}
	fix := cmp.Or(fixes[h.Error.Code], "the code is not one of imdp's; see the agent of {to}")
	if h.Error.Code == protocol.CodeGovernanceDenied {
		fix = cmp.Or(denialFixes[h.Error.ReasonCode], fix)
	}
	if h.Status == protocol.StatusTimeout && h.Error.ReasonCode == protocol.ReasonApprovalRequired {
		fix = "delegate again with no timeout, or one that leaves time for an approval; " +
			"a sub-delegation can wait only as long as its parent runs"
	}
	if h.Error.ReasonCode == protocol.ReasonNoRule && h.From != h.Originator {
		fix = "in the policy, add to the may_delegate of {originator}, whose rules hold for the whole chain:\n" +
			"{to: {to}, via: [{from}], capabilities: [{capability}], context_types: [the types to send]}"
	}
	h.Fix = words.Replace(fix)
}

func (h *Hop) refuser() string {
	var cause protocol.Error
	if h.Error != nil {
		cause = *h.Error
	}
	switch cause.Code {
	case protocol.CodeGovernanceDenied:
		return protocol.GovernanceID
	case protocol.CodeCircularDelegation, protocol.CodeMaxDepthExceeded:
		return "{from}"
	case protocol.CodeContextInvalid, protocol.CodeContextNotAllowed:
		// Both sidecars check the context against the manifest, and the record does not say which of them refused.
		return "the manifest of {to}"
	case protocol.CodeCapabilityNotFound, protocol.CodeCapabilityUnavailable, protocol.CodeGovernanceUnavailable:
		if !h.offered {
			return "{from}"
		}
	case protocol.CodeAuthenticationFailed, protocol.CodeLimitExceeded:
		if strings.HasPrefix(cause.Message, protocol.GovernanceID+" ") {
			return protocol.GovernanceID
		}
	}
	return "{to}"
}

var denialFixes = map[protocol.ReasonCode]string{
	protocol.ReasonNoRule: "in the policy, add to the may_delegate of {originator}:\n{to: {to}, " +
		"capabilities: [{capability}], context_types: [the types to send]}",
	protocol.ReasonContextType: "in the policy, add the type to the context_types of that rule of {originator}; " +
		"or leave it out of the context",
	protocol.ReasonConsentTier: "in the policy, raise the consent_tier of {originator} to that of {capability}",
	protocol.ReasonModel: "in the policy, add one of the models of {capability} to the models of {originator}; " +
		"under a budget in money, each model also needs a price",
	protocol.ReasonBudget: "in the policy, raise the budget that has no room, such as budget.tokens of {originator}; " +
		"or lower max_tokens of {capability} in the manifest of {to}",
	protocol.ReasonRate:  "in the policy, raise rate.delegations of {originator}",
	protocol.ReasonChain: "{from} must sub-delegate with its task's token, before that task ends",
	protocol.ReasonCondition: "send a context that meets the condition, with each fact present and of the right type; " +
		"or change that `when` in the policy",
	protocol.ReasonDenyRule: "`deny` wins over every rule of {originator}; " +
		"send a request that it does not cover, or change that item of `deny` in the policy",
	protocol.ReasonApprovalRequired: "upgrade the sidecar of {from} if it cannot wait for an approval; " +
		"otherwise delegate again",
	protocol.ReasonApprovalDenied: "nothing, if that was meant; otherwise ask the approver, and delegate again",
	protocol.ReasonApprovalExpired: "delegate again, and see that an approver hears of it; " +
		"or raise approval.expires in that rule of {originator}",
	protocol.ReasonApprovalLimit: "decide some of `imdp approvals`, or give callers time to wait for a decision; " +
		"or raise max_waiting_approvals of {originator} in the policy",
	protocol.ReasonUserToken: "send a current token of the issuer and for the audience that `users` names " +
		"in governance's config",
	protocol.ReasonUserRequired: "send the user's JWT as user_token, or with `imdp delegate --user-token-file`",
	protocol.ReasonSuspended: "`imdp suspensions` with governance's config says who suspended it and why; " +
		"`imdp resume` lifts that",
	protocol.ReasonNotRequested: "{from} and {to} must use the same governance server, " +
		"and agree on the terms of {capability}; try again if its manifest just changed",
}

var fixes = map[protocol.Code]string{
	protocol.CodeInvalidMessage: "{from} and {to} must speak the same protocol; compare `imdp version` on both",
	protocol.CodeUnsupportedVersion: "{from} and {to} must speak the same protocol version; " +
		"compare `imdp version` on both",
	protocol.CodeAuthenticationFailed: "both sides need the same key and the right time; " +
		"`imdp check --live` on the config of {from} says which is wrong",
	protocol.CodeDelegationConflict: "delegate again, which takes a new id",
	protocol.CodeCircularDelegation: "no app may come twice in a chain (RFC 8.1), whatever the policy; " +
		"{from} must ask another app, or be sent what it needs",
	protocol.CodeMaxDepthExceeded: "a chain has two hops at most (RFC 8.2), whatever the policy; " +
		"{from} must do this itself, or leave it to an app above it",
	protocol.CodeCallbackNotAllowed: "in the config of {to}, the url of the peer {from}, " +
		"or one of its callback_urls, must match the public_url of {from}",
	protocol.CodeCapabilityNotFound: "{capability} must be in the manifest of one of the peers of {from}; " +
		"`imdp capabilities --all` lists what they offer",
	protocol.CodeCapabilityUnavailable: "{to} must be up and offer {capability}; " +
		"`imdp peers` at {from} shows who does not answer",
	protocol.CodeContextNotAllowed: "send only the context that {to} declares; " +
		"`imdp capabilities {capability}` shows it",
	protocol.CodeContextInvalid: "send the context that {to} declares; " +
		"`imdp capabilities {capability}` shows it",
	protocol.CodeOverloaded: "try again later, or raise max_concurrency or max_queue of {capability} in " +
		"the manifest of {to}",
	protocol.CodeLimitExceeded: "make the context or the result smaller; " +
		"or raise the limit of whoever refused it: `limits` in a sidecar's config, or a proxy's limit on bodies",
	protocol.CodeGovernanceDenied: "the policy of {originator} must allow it; " +
		"`imdp explain` with governance's config gives the reason",
	protocol.CodeGovernanceUnavailable: "governance must be up, and in reach of both {from} and {to}; " +
		"`imdp check --live` tries it",
	protocol.CodeAgentError: "the agent of {to} failed; " +
		"`imdp get` with this id and the config of {to} shows the cause",
	protocol.CodeResultInvalid: "the agent of {to} must answer with `data` that fits the " +
		"output_context_type of {capability}",
	protocol.CodeExecutionInterrupted: "see what was done before you delegate again; " +
		"with `idempotent: true` on {capability}, {to} runs it again by itself",
	protocol.CodeQuestionAnswered: "nothing: a question takes one answer, and another came first",
	protocol.CodeQuestionExpired:  "delegate the work again, and answer within a day",
	protocol.CodeCannotContinue: "begin a new conversation; {to} must run a release that has conversations, " +
		"and keeps one only for its `retention`",
	protocol.CodeCancelled: "nothing, if that was meant; " +
		"a sub-delegation is also cancelled when its parent ends",
	protocol.CodeDeadlineExceeded: "see that {to} and its agent are up; " +
		"if the work needs longer, raise the timeout and max_execution_seconds of {capability}",
}
