//go:build integration

package e2e

import (
	"testing"

	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

func TestReplicasRotateIdentitiesUnderLoad(t *testing.T) {
	t.Parallel()
	m := newPostgresPair(t, pairSpec{Spec: meshtest.Spec{Identities: true}})
	m.Start()
	var nodes []*meshtest.Node
	for _, first := range []*meshtest.Node{m.Governance, m.a, m.b} {
		second := startReplica(first)
		second.AwaitDirectory()
		m.Proxies[first.ID].SetTargets(first.URL, second.URL)
		nodes = append(nodes, first, second)
	}
	m.askWithin(3600, "work")
	throughout := m.NextCall()
	awaitMore, stop := m.keepBusy(2)

	for _, owner := range []string{"b", protocol.GovernanceID} {
		for _, step := range []meshtest.Keys{
			{Identity: []int{1, 2}, Listed: []int{1}},
			{Identity: []int{1, 2}, Listed: []int{2, 1}},
			{Identity: []int{2}, Listed: []int{2, 1}},
			{Identity: []int{2}, Listed: []int{2}},
		} {
			m.ChangeKeys(owner, func(keys *meshtest.Keys) { *keys = step })
			for _, n := range nodes {
				n.Reload()
				n.AwaitDirectory()
			}
			awaitMore()
		}
	}
	stop()
	throughout.Succeed()
	m.awaitSuccess(throughout.DelegationID)
	awaitFleet(t, m.Governance, "every replica watches with the last directory", func(fleet *ledger.Fleet) bool {
		return allCurrent(fleet) && fleet.Apps[0].Processes == 2 && fleet.Apps[1].Processes == 2
	})
}
