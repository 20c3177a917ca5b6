package decision

import (
	"fmt"
	"time"

	"imdp/internal/governance/ledger"
	"imdp/internal/governance/policy"
	"imdp/internal/platform/notify"
	"imdp/internal/protocol"
)

// approvalRequested is the data of the event approval.requested.
type approvalRequested struct {
	ApprovalID   string      `json:"approval_id"`
	DelegationID protocol.ID `json:"delegation_id"`
	Originator   string      `json:"originator"`
	Sender       string      `json:"sender"`
	Delegate     string      `json:"delegate"`
	CapabilityID string      `json:"capability_id"`
	Groups       []string    `json:"groups"`
	ExpiresAt    time.Time   `json:"expires_at"`
	URL          string      `json:"url"`
}

// notifyApprovers adds the notifications of an approval that was just opened.
func (j *judge) notifyApprovers(d *ledger.Delegation) {
	j.Notify(protocol.EventApprovalRequested, func() (string, any) {
		a := d.Terms.Approval
		data := approvalRequested{
			ApprovalID:   a.ID,
			DelegationID: d.Key.ID(),
			Originator:   d.Originator,
			Sender:       senderOf(d),
			Delegate:     d.Delegate,
			CapabilityID: d.CapabilityID,
			Groups:       policy.Approvers(a.By).Groups(),
			ExpiresAt:    protocol.FromMillis(d.ExpiresAt),
			URL:          j.opts.ApprovalPage + a.ID,
		}
		text := fmt.Sprintf("%s asks %s for %s, which needs approval by %s before %s: %s",
			notify.Quote(data.Sender), notify.Quote(d.Delegate), notify.Quote(d.CapabilityID), quoteGroups(a.By),
			data.ExpiresAt.Format("2006-01-02 15:04 MST"), data.URL)
		return text, data
	})
}

func quoteGroups(by policy.Approvers) policy.Approvers {
	quoted := make(policy.Approvers, len(by))
	for i, groups := range by {
		for _, group := range groups {
			quoted[i] = append(quoted[i], notify.Quote(group))
		}
	}
	return quoted
}
