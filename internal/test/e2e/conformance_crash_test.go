package e2e

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

func TestKillingAnyProcessMidDelegationLosesNoResult(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		m := startConformanceMesh(t, conformanceSpec{
			Spec: meshtest.Spec{
				NewStore: newStore,
			},
			config:       "lease: 3s",
			capabilities: meshtest.Capability("repeatable", "idempotent: true"),
		})
		const answer = `{"data":"kept","tokens":{"total_tokens":12}}`
		succeeds := func(m *conformanceMesh, id string, runs int) {
			assert.Equal(m.t, "kept", m.awaitEnd(id, "SUCCESS", "").Text("result.data"))
			records := m.awaitAudit(id, "RECORD")
			assert.Len(m.t, records, 1)
			assert.Equal(m.t, 12, records[0].Int("tokens"))
			assert.Len(m.t, m.callsFor(id), runs)
		}

		for name, victim := range map[string]*meshtest.Node{"the originator": m.a, "governance": m.Governance} {
			m.run(name+", while the agent works", func(t *testing.T, m *conformanceMesh) {
				id := m.ask(requestFor("work"))
				task := m.awaitCall(id, 1)
				victim.Kill()
				m.Transport.CloseIdleConnections()
				m.sendOK(task.Client, "POST /v1/task/result", answer)
				victim.Start()
				succeeds(m, id, 1)
			})
		}

		m.run("the delegate, after the agent's 202", func(_ *testing.T, m *conformanceMesh) {
			id := m.ask(requestFor("work"))
			task := m.detach(id)
			m.b.Restart()
			m.sendOK(task.Client, "POST /v1/task/result", answer)
			succeeds(m, id, 1)
		})

		m.run("the delegate, during idempotent work", func(t *testing.T, m *conformanceMesh) {
			id := m.ask(requestFor("repeatable"))
			m.awaitCall(id, 1)
			m.b.Restart()
			again := m.awaitCall(id, 2)
			assert.Equal(t, 2, again.Int("attempt"))
			again.answer(http.StatusOK, answer)
			succeeds(m, id, 2)
		})

		m.run("all three, before the ALLOW", func(t *testing.T, m *conformanceMesh) {
			m.Governance.Kill()
			id := m.ask(requestFor("work"), "Idempotency-Key", "survivor")
			assert.Subset(t, m.get(id), testpeer.Object{"status": "PENDING", "waiting_for": "governance"})
			m.a.Kill()
			m.b.Kill()
			m.Start()
			assert.Equal(t, id, m.ask(requestFor("work"), "Idempotency-Key", "survivor"))
			m.awaitCall(id, 1).answer(http.StatusOK, answer)
			succeeds(m, id, 1)
		})
	})
}
