package store

import (
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/notify"
	"imdp/internal/protocol"
)

func everyEndNotifiesOnce(s *suite) {
	must(s.End(s.create(), success, false))
	assert.Zero(s.t, must(s.Notifications.Count(s.t.Context(), "chat")), "nobody has subscribed yet")
	s.Notifications.Subscribe(notify.Subscribers{protocol.EventDelegationEnded: {"chat"}})
	// taken returns the one notification that has been added since its last call.
	taken := func() string {
		require.Len(s.t, s.Notifications.Added, 1)
		<-s.Notifications.Added
		items := must(s.Notifications.Claim("chat", 10, s.Now().Add(time.Hour)))
		require.Len(s.t, items, 1)
		n, _, err := s.Notifications.Get(s.t.Context(), items[0].Ref)
		require.NoError(s.t, err)
		return string(n.Body)
	}

	d := s.create()
	quoting := protocol.Failed(&protocol.Error{Code: "card-4242", ReasonCode: "card-4242", Message: "card-4242"})
	assert.Equal(s.t, 1, race(func() bool { return must(s.End(d, quoting, false)) != nil }))
	body := taken()
	assert.Contains(s.t, body, "of `x` from `a` to `b` ended FAILED: `AGENT_ERROR`")
	assert.NotContains(s.t, body, "card")

	refused := s.pending()
	refused.Outcome = protocol.Rejected(
		&protocol.Error{Code: protocol.CodeGovernanceDenied, ReasonCode: protocol.ReasonSuspended})
	refused.EndedAt = s.Now()
	require.NoError(s.t, s.Create(refused, Admission{}))
	require.Error(s.t, s.Create(refused, Admission{}))
	assert.Contains(s.t, taken(), `"status":"REJECTED","code":"GOVERNANCE_DENIED","reason_code":"SUSPENDED"`)

	parent := s.startTask()
	child := s.pending()
	child.Parent = parent.Ref
	require.NoError(s.t, s.Create(child, Admission{ParentAttempt: 1, MaxChildren: 1}))
	s.endTask(parent, AsOwner(parent))
	assert.Contains(s.t, taken(), `"code":"CANCELLED"`)
}
