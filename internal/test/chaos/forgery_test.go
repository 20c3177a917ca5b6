package chaos

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/client/agentapi"
	"imdp/internal/governance/audit"
	"imdp/internal/protocol"
)

// checkForgeries tests the checks that no mutation triggers. It alters the evidence of a run that passed.
func checkForgeries(t *testing.T, sound *evidence) {
	var victim protocol.ID
	for id, d := range sound.delegations {
		if d.Status == protocol.StatusSuccess && id.Root() == id {
			victim = id
		}
	}
	for noticed, forge := range map[breach]func(*evidence, *agentapi.Delegation){
		lost:       func(e *evidence, _ *agentapi.Delegation) { delete(e.delegations, victim) },
		endedTwice: func(_ *evidence, d *agentapi.Delegation) { d.EndedAt = d.Deadline },
		wrongEnd: func(_ *evidence, d *agentapi.Delegation) {
			d.Status, d.Error = protocol.StatusRejected, &protocol.Error{Code: protocol.CodeDelegationConflict}
		},
		wrongData: func(_ *evidence, d *agentapi.Delegation) { d.Result = &protocol.Result{Data: protocol.Raw(`{}`)} },
		ungoverned: func(e *evidence, _ *agentapi.Delegation) {
			e.audit = slices.DeleteFunc(e.audit, func(entry audit.Entry) bool {
				return entry.Event == audit.EventVerify
			})
		},
		chainBroken: func(e *evidence, _ *agentapi.Delegation) { e.audit = e.audit[:len(e.audit)-1] },
		leftOwed:    func(e *evidence, _ *agentapi.Delegation) { e.owed = []string{"a RECORD"} },
		replayedGrant: func(e *evidence, _ *agentapi.Delegation) {
			e.cheatStarts = maps.Clone(e.cheatStarts)
			for id := range e.cheatStarts {
				e.cheatStarts[id]++
			}
		},
		vacuous: func(e *evidence, _ *agentapi.Delegation) {
			maps.DeleteFunc(e.delegations, func(_ protocol.ID, d *agentapi.Delegation) bool {
				return d.Status == protocol.StatusSuccess
			})
		},
	} {
		forged, d := *sound, *sound.delegations[victim]
		forged.delegations, forged.audit = maps.Clone(sound.delegations), slices.Clone(sound.audit)
		forged.delegations[victim] = &d
		forge(&forged, &d)
		assert.NotEmpty(t, check(&forged)[noticed], noticed)
	}
}
