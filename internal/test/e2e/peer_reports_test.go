package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/audit"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

func peerReport(id string, sequence int, message string) testpeer.Object {
	return testpeer.Envelope(testpeer.Progress, id).With("sequence", sequence).With("message", message)
}

func TestStaleProgressChangesNothing(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		p := testpeer.New(t, "p", "work")
		s := startStage(t, meshtest.Spec{NewStore: newStore, Apps: []meshtest.App{stageApp("a"), p.App()}})
		a, sent := s.Node("a"), s.handToPeer("a", p)
		state := func() string {
			return s.answers(http.StatusOK, a.Client, http.MethodGet, "/v1/delegations/"+sent.ID(), "")
		}
		report := func(sequence int, message string) {
			require.Equal(
				t,
				http.StatusOK,
				p.Post(a, testpeer.Progress, peerReport(sent.ID(), sequence, message)).Status,
			)
		}
		report(5, "fifth")
		running := state()
		require.Contains(t, running, "fifth")
		report(4, "older")
		report(5, "repeated")
		assert.Equal(t, running, state())

		p.Post(a, testpeer.Result, testpeer.Success(sent, `{}`))
		ended := state()
		require.Contains(t, ended, "SUCCESS")
		report(6, "after the result")
		assert.Equal(t, ended, state())
	})
}

func TestThirdPeerCannotTouchOrSeeAnotherPairsDelegation(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		x := testpeer.New(t, "x")
		s := startStage(
			t,
			meshtest.Spec{
				NewStore: newStore,
				Apps:     []meshtest.App{stageApp("a"), stageApp("b", "work"), stageApp("c", "work"), x.App()},
			},
		)
		parent := s.hand(s.app("a"), s.job("b", "work"))
		child := s.hand(parent.Client, s.job("c", "work"))

		// meddle lists all that x is told when it tries each message on an id.
		meddle := func(id protocol.ID, sender, delegate string) (told []string) {
			m := x.NewDelegate(delegate, "work", `{"input":{}}`).
				With("delegation_id", string(id)).
				With("originator", "a").
				With("delegation_depth", len(id.Chain("a")))
			record := testpeer.Object{
				"delegation_id": string(id),
				"app_id":        "a",
				"delegate":      delegate,
				"capability_id": "work",
				"status":        "FAILED",
			}
			for _, answer := range []testpeer.Answer{
				x.Post(s.Node(sender), testpeer.Result, testpeer.Success(m, `"forged"`)),
				x.Post(s.Node(sender), testpeer.Progress, peerReport(string(id), 1, "forged")),
				x.Post(s.Node(delegate), testpeer.Delegate, m),
				x.Post(s.Node(delegate), testpeer.Cancel, testpeer.Envelope(testpeer.Cancel, string(id))),
				x.Post(s.Node(sender), testpeer.Cancel, testpeer.Envelope(testpeer.Cancel, string(id))),
				x.Post(s.Governance, testpeer.Request, testpeer.RequestFor(m)),
				x.Post(s.Governance, testpeer.Verify, testpeer.RequestFor(m).With("message_type", testpeer.Verify)),
				x.Post(s.Governance, testpeer.Record, testpeer.Envelope(testpeer.Record, "").Without("delegation_id").With("records", []testpeer.Object{record})),
			} {
				told = append(told, strings.ReplaceAll(answer.String(), string(id), "ID"))
			}
			assert.True(t, strings.HasPrefix(told[0], "404") && strings.HasPrefix(told[1], "404"), "%v", told[:2])
			return told
		}
		assert.Equal(t, meddle("del-unknown", "a", "b"), meddle(parent.DelegationID, "a", "b"))
		assert.Equal(t, meddle("del-unknown~a~b~r", "b", "c"), meddle(child.DelegationID, "b", "c"))
		assert.Empty(t, s.audited(parent.DelegationID, audit.EventRecord))

		for _, d := range []struct {
			from *meshtest.Node
			call *stageCall
		}{{s.Node("b"), child}, {s.Node("a"), parent}} {
			ended := s.finish(d.from.Client, d.call, `{"data":"true"}`)
			assert.Equal(t, `"true"`, string(ended.Result.Data))
			assert.Nil(t, ended.Progress)
			assert.Nil(t, ended.LateResult)
			assert.Equal(t, string(protocol.StatusSuccess), s.recorded(ended.DelegationID).Outcome)
		}
	})
}

func TestOriginatorHoldsAPeerToItsOutputType(t *testing.T) {
	t.Parallel()
	p := testpeer.New(t, "p")
	manifest := testpeer.Manifest("p", "work")
	manifest["capabilities"].([]testpeer.Object)[0]["output_context_type"] = testpeer.Raw(
		`{"context_type":"output","schema_version":"1.0","schema":{"type":"object","required":["n"]}}`)
	p.Always(testpeer.Query, testpeer.Reply{Status: http.StatusOK, Body: manifest})
	s := startStage(t, meshtest.Spec{Apps: []meshtest.App{stageApp("a"), p.App()}})
	a := s.Node("a")

	for name, result := range map[string]string{
		"against the schema":    `{"context_type":"output","schema_version":"1.0","data":{"m":1}}`,
		"of another type":       `{"context_type":"orders","schema_version":"1.0","data":{"n":1}}`,
		"of another major":      `{"context_type":"output","schema_version":"2.0","data":{"n":1}}`,
		"without data":          `{"context_type":"output","schema_version":"1.0"}`,
		"without result at all": `null`,
	} {
		s.run(name, func(t *testing.T, s *stage) {
			sent := s.handToPeer("a", p)
			assert.Equal(
				t,
				http.StatusOK,
				p.Post(a, testpeer.Result, testpeer.Success(sent, `{}`).With("result", testpeer.Raw(result))).Status,
			)
			d := s.ends(a.Client, protocol.ID(sent.ID()), protocol.StatusFailed, protocol.CodeResultInvalid)
			assert.Nil(t, d.Result)
			assert.EqualValues(t, 30, s.recorded(d.DelegationID).Tokens)
		})
	}
	s.run("sub_delegations is no way round the limits on a result", func(t *testing.T, s *stage) {
		sent, long := s.handToPeer("a", p), strings.Repeat("x", 1<<20)
		p.Post(a, testpeer.Result, testpeer.Success(sent, `{"n":1}`).With("sub_delegations", []testpeer.Object{
			{
				"delegation_id": long,
				"delegate":      long,
				"capability_id": long,
				"status":        long,
				"error":         testpeer.Object{"code": long, "message": long},
			},
		}))
		assert.Less(
			t,
			len(s.answers(http.StatusOK, a.Client, http.MethodGet, "/v1/delegations/"+sent.ID(), "")),
			64<<10,
		)
	})
}
