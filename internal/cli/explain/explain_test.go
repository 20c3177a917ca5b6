package explain

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/audit"
	"imdp/internal/protocol"
)

func entry(
	event audit.Event,
	signer string,
	id protocol.ID,
	originator, delegate, outcome string,
	code protocol.Code,
) audit.Entry {
	e := audit.Entry{
		Event:        event,
		Signer:       signer,
		DelegationID: id,
		Originator:   originator,
		Delegate:     delegate,
		CapabilityID: "x",
		Outcome:      outcome,
		ErrorCode:    code,
	}
	if id.Root() != id && originator != "" {
		e.ParentID = id.Root()
	}
	return e
}

func TestAuditEntriesBecomeTrees(t *testing.T) {
	roots := FromAudit([]audit.Entry{
		entry(audit.EventRequest, "a", "r", "a", "b", "ALLOW", ""),
		entry(audit.EventVerify, "z", "r", "a", "b", "DENY", ""),
		entry(audit.EventVerify, "b", "r", "a", "b", "ALLOW", ""),
		entry(audit.EventRequest, "b", "r~a~b~1", "a", "c", "ALLOW", ""),
		entry(audit.EventVerify, "c", "r~a~b~1", "a", "c", "ALLOW", ""),
		entry(audit.EventRecord, "c", "r~a~b~c~2", "a", "", "REJECTED", protocol.CodeMaxDepthExceeded),
		entry(audit.EventRecord, "b", "r~a~b~1", "a", "c", "FAILED", "OWN_CODE"),
		entry(audit.EventRequest, "z", "r", "z", "b", "ALLOW", ""),
		entry(audit.EventExpiry, "governance", "r", "z", "b", "EXPIRED", ""),
		entry(audit.EventRequest, "y", "r~a~y~3", "", "c", "DENY", ""),
	})
	require.Len(t, roots, 3, "the same id of another originator, and a request by an outsider, are separate chains")
	for _, root := range roots {
		root.Diagnose()
	}
	assert.Equal(t, protocol.StatusRunning, roots[0].Status)
	assert.Nil(t, roots[0].Error, "a stranger's failed verify is not the delegation's fault")
	require.Len(t, roots[0].Children, 1)
	second := roots[0].Children[0]
	assert.Contains(t, second.Fix, "see the agent of c")
	require.Len(t, second.Children, 1)
	assert.Equal(t, "c", second.Children[0].RefusedBy)
	assert.Contains(t, roots[1].Fix, "z never recorded an end")
	assert.Equal(t, "governance", roots[2].RefusedBy)
}

func TestAssumedTokensAreMarkedAsAssumed(t *testing.T) {
	record := entry(audit.EventRecord, "a", "r", "a", "b", "SUCCESS", "")
	record.Settlement, record.Tokens = audit.Assumed, 100
	assert.True(t, FromAudit([]audit.Entry{record})[0].TokensAssumed)
}

func TestWhoRefused(t *testing.T) {
	for want, hop := range map[string]Hop{
		"a":                 {Error: &protocol.Error{Code: protocol.CodeCapabilityNotFound}},
		"b":                 {Error: &protocol.Error{Code: protocol.CodeCapabilityNotFound}, offered: true},
		"the manifest of b": {Error: &protocol.Error{Code: protocol.CodeContextInvalid}},
		"governance":        {Error: protocol.Errorf(protocol.CodeAuthenticationFailed, "governance answered 401")},
	} {
		hop.From, hop.To, hop.Status = "a", "b", protocol.StatusRejected
		hop.Diagnose()
		assert.Equal(t, want, hop.RefusedBy)
		assert.NotEmpty(t, hop.Fix)
	}
}

func TestAMessageThatWasTooLargeHasAFix(t *testing.T) {
	hop := Hop{
		From:   "a",
		To:     "b",
		Status: protocol.StatusFailed,
		Error:  &protocol.Error{Code: protocol.CodeLimitExceeded},
	}
	hop.Diagnose()
	assert.Contains(t, hop.Fix, "smaller")
}
