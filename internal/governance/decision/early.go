package decision

import (
	"imdp/internal/governance/policy"
	"imdp/internal/protocol"
)

// mustAskAgain reports whether the answer to an early REQUEST is only provisional, so that nothing is stored for it.
// Its sender may not have stored the delegation, so it opens no approval. Its sender may also owe RECORDs, so a budget
// that is full now may have room once those have arrived.
func mustAskAgain(r *protocol.Request, needs *policy.Approval, denial *protocol.Decision) bool {
	if denial == nil {
		return r.Early && needs != nil
	}
	return r.Early && denial.ReasonCode == protocol.ReasonBudget && denial.RetryAfterSeconds > 0
}
