//go:build integration

package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/audit"
	"imdp/internal/test/kit/meshtest"
)

func TestTheReleasedGovernanceChargesWhatWasMeteredAndGetsTheReportOnceUpgraded(t *testing.T) {
	t.Parallel()
	m := newChargedMesh(t)
	m.Governance.Binary = meshtest.Released(t)
	m.Node("a").Binary = meshtest.Released(t)
	m.Start()

	answered := m.Finish(m.Client("a"), m.begin(), `{"data":1,"tokens":{"total_tokens":0}}`)
	assert.EqualValues(t, 120, m.awaitCharge(t, answered.DelegationID, audit.Reported))
	cancelled := m.begin()
	m.hang(t, cancelled)
	_, err := m.Node("a").Cancel(t.Context(), cancelled.DelegationID)
	require.NoError(t, err)
	assert.GreaterOrEqual(t, m.awaitCharge(t, cancelled.DelegationID, audit.Reported), m.provider.Tokens()-120)
	m.Node("b").AwaitLog("governance does not know reports of model calls")

	m.Governance.Stop()
	m.Governance.Binary = ""
	m.Governance.Start()
	assert.EqualValues(t, 120, m.awaitCharge(t, answered.DelegationID, audit.Metered))
}
