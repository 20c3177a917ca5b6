package decision_test

import (
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/audit"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
)

func metered(r *protocol.Request, tokens int64, final bool) protocol.MeterReport {
	return protocol.MeterReport{
		DelegationID: r.DelegationID, AppID: r.AppID, Final: final,
		Models: []protocol.ModelUsage{{Model: "small", Input: tokens - 1, Output: 1}},
	}
}

func (s *server) postReports(signer string, reports ...protocol.MeterReport) *signedhttp.Answer {
	message := protocol.MeterReports{Envelope: protocol.NewEnvelope(protocol.TypeMeter), Reports: reports}
	return s.post(signer, protocol.TypeMeter, protocol.Marshal(message))
}

func (s *server) meter(signer string, reports ...protocol.MeterReport) []protocol.RefusedRecord {
	s.t.Helper()
	answer := s.postReports(signer, reports...)
	return decode[protocol.Receipt](s.t, answer.Status, answer.Body).Refused
}

// charged returns what the newest audit entry of a delegation says that it costs.
func (s *server) charged(r *protocol.Request) (audit.Settlement, int64) {
	entries := s.audit("delegation_id=" + string(r.DelegationID)).Entries
	last := entries[len(entries)-1]
	return last.Settlement, last.Tokens
}

func TestTheChargeIsTheGreaterOfTheReportAndTheRecordInAnyOrder(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		random := rand.New(rand.NewPCG(1, 2))
		var total int64
		for n := range 24 {
			r := s.allow(hop("b", numbered(n), "c", reserving(100)))
			recorded, used := []int64{unreported, 0, 50, 500}[n%4], []int64{30, 300}[n/4%2]
			steps := []func(){
				func() { s.ask("c", asVerify(r)) },
				func() { s.end(r, recorded) },
				func() { s.end(r, recorded) },
				func() { require.Empty(t, s.meter("c", metered(r, used/2, false))) },
				func() { require.Empty(t, s.meter("c", metered(r, used, false))) },
				func() { require.Empty(t, s.meter("c", metered(r, used, true))) },
				func() { require.Empty(t, s.meter("c", metered(r, used, true))) },
			}
			for _, i := range random.Perm(len(steps)) {
				steps[i]()
			}
			settlement, tokens := s.charged(r)
			require.Equal(t, audit.Metered, settlement)
			require.Equal(t, max(recorded, used), tokens)
			total += tokens
		}
		assert.Equal(t, total, s.usage("originator=b").Total.Metered)
		assert.Zero(t, s.tokens("b"))
		s.wholeChain()
	})
}

func TestTheReservationIsKeptUntilTheReportIsFinal(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		r := s.allow(hop("a", "1", "b"))
		require.Empty(t, s.meter("b", metered(r, 30, false)))
		s.hasLeft(200)
		s.end(r, unreported)
		assert.Equal(t, [3]int64{0, 0, 100}, s.tokens("a"), "work that was metered has run, even without a VERIFY")
		require.Empty(t, s.meter("b", metered(r, 40, true), metered(r, 40, true), metered(r, 30, false)))
		s.hasLeft(260)
		assert.Equal(t, "REQUEST ALLOW,METER,RECORD TIMEOUT,METER", strings.Join(s.events(""), ","))
	})
}

func TestAnOverrunCountsWhileTheTaskRunsAndSurvivesARestart(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		r := s.run(hop("a", "1", "b"))
		require.Empty(t, s.meter("b", metered(r, 130, true)))
		s = s.restart()
		s.hasLeft(170)
		s.pass(time.Duration(r.TimeoutSeconds+60) * time.Second)
		s.service.Sweep(t.Context())
		settlement, tokens := s.charged(r)
		assert.Equal(t, audit.Metered, settlement)
		assert.EqualValues(t, 130, tokens)
	})
}

func TestAnAdminsCorrectionOutlastsLaterReports(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		r := s.run(hop("a", "1", "b"))
		s.end(r, 0)
		require.Empty(t, s.meter("b", metered(r, 250, true)))
		status, body := s.local(http.MethodPost, "/v1/delegations/1/charge", `{"tokens": 20}`)
		require.Equal(t, http.StatusOK, status, "%s", body)
		require.Empty(t, s.meter("b", metered(r, 260, true)))
		s.end(r, 270)
		s.hasLeft(280)
		assert.Zero(t, s.usage("").Total.Metered)
		assert.Contains(t, s.audit("event=METER").Entries[1].Reason, "260 tokens are metered; an admin's correction")
	})
}

func TestOnlyTheDelegateOfAnAllowMayReport(t *testing.T) {
	onEach(t, func(t *testing.T, s *server) {
		root := s.run(hop("a", "1", "b"))
		child := s.run(hop("a", root.DelegationID.Child(protocol.Chain{"a", "b"}), "c"))
		denied := hop("a", "2", "b", reserving(1000))
		s.ask("a", denied)
		for signer, report := range map[string]protocol.MeterReport{
			"a": metered(root, 500, true), "c": metered(root, 500, true), "b": metered(denied, 500, true),
			"d": metered(hop("a", "unknown", "d"), 500, true),
		} {
			refused := s.meter(signer, report)
			require.Len(t, refused, 1, signer)
			assert.Equal(t, protocol.CodeForbidden, refused[0].Error.Code)
		}
		require.Len(t, s.meter("b", metered(child, 500, true)), 1)
		s.hasLeft(100)

		negative, repeated := metered(child, -5, true), metered(child, 5, true)
		repeated.Models = append(repeated.Models, repeated.Models[0])
		refused := s.meter("c", negative, metered(child, 150, true), repeated)
		require.Len(t, refused, 2)
		assert.Contains(t, refused[0].Error.Message, "must have counts from 0")
		assert.Contains(t, refused[1].Error.Message, "is listed twice")
		s.hasLeft(50)
	})
}

func TestADelegateCannotFillTheLogWithReports(t *testing.T) {
	w := newWorld(t, t.TempDir()+"/store.db", testPolicy)
	w.refusalRate = 0.001
	s := w.start()
	r := s.run(hop("b", "1", "c"))
	reports := make([]protocol.MeterReport, protocol.MaxBatch)
	for round, want := range []int{http.StatusOK, http.StatusTooManyRequests} {
		for i := range reports {
			reports[i] = metered(r, int64(1+round*len(reports)+i), false)
		}
		require.Equal(t, want, s.postReports("c", reports...).Status)
	}
	assert.Empty(t, s.meter("c", metered(r, 5000, true)), "the final report is never held back")
}
