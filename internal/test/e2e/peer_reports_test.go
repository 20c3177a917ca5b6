package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/governance/audit"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

func TestThirdPeerCannotTouchOrSeeAnotherPairsDelegation(t *testing.T) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		x := testpeer.New(t, "x")
		m := meshtest.Start(t, meshtest.Spec{
			NewStore: newStore,
			Apps: []meshtest.App{
				{ID: "a"},
				meshtest.Offering("b", "work"),
				meshtest.Offering("c", "work"),
				x.App(),
			},
		})
		parent := m.Hold(m.Client("a"), meshtest.RequestTo("b", "work"))
		child := m.Hold(parent.Client, meshtest.RequestTo("c", "work"))

		// tryEverything makes x send each kind of message about an id, and lists the answers.
		tryEverything := func(id protocol.ID, sender, delegate string) (told []string) {
			msg := x.NewDelegate(delegate, "work", `{"input":{}}`).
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
			records := testpeer.Envelope(testpeer.Record, "").Without("delegation_id").With("records", []any{record})
			for _, answer := range []testpeer.Answer{
				x.Post(m.Node(sender), testpeer.Result, testpeer.Success(msg, `"forged"`)),
				x.Post(m.Node(sender), testpeer.Progress, peerReport(string(id), 1, "forged")),
				x.Post(m.Node(delegate), testpeer.Delegate, msg),
				x.Post(m.Node(delegate), testpeer.Cancel, testpeer.Envelope(testpeer.Cancel, string(id))),
				x.Post(m.Node(sender), testpeer.Cancel, testpeer.Envelope(testpeer.Cancel, string(id))),
				x.Post(m.Governance, testpeer.Request, testpeer.RequestFor(msg)),
				x.Post(m.Governance, testpeer.Verify, testpeer.RequestFor(msg).With("message_type", testpeer.Verify)),
				x.Post(m.Governance, testpeer.Record, records),
			} {
				told = append(told, strings.ReplaceAll(answer.String(), string(id), "ID"))
			}
			assert.True(t, strings.HasPrefix(told[0], "404") && strings.HasPrefix(told[1], "404"), "%v", told[:2])
			return told
		}
		assert.Equal(t, tryEverything("del-unknown", "a", "b"), tryEverything(parent.DelegationID, "a", "b"))
		assert.Equal(t, tryEverything("del-unknown~a~b~r", "b", "c"), tryEverything(child.DelegationID, "b", "c"))
		assert.Empty(t, m.AuditEntries(parent.DelegationID, audit.EventRecord))

		for _, d := range []struct {
			from *meshtest.Node
			call *meshtest.Call
		}{{m.Node("b"), child}, {m.Node("a"), parent}} {
			ended := m.Finish(d.from.Client, d.call, `{"data":"true"}`)
			assert.Equal(t, `"true"`, string(ended.Result.Data))
			assert.Nil(t, ended.Progress)
			assert.Nil(t, ended.LateResult)
			assert.Equal(t, string(protocol.StatusSuccess), m.AwaitRecord(ended.DelegationID).Outcome)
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
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{{ID: "a"}, p.App()}})
	a := m.Node("a")

	for name, result := range map[string]string{
		"against the schema":    `{"context_type":"output","schema_version":"1.0","data":{"m":1}}`,
		"of another type":       `{"context_type":"orders","schema_version":"1.0","data":{"n":1}}`,
		"of another major":      `{"context_type":"output","schema_version":"2.0","data":{"n":1}}`,
		"without data":          `{"context_type":"output","schema_version":"1.0"}`,
		"without result at all": `null`,
	} {
		m.Run(t, name, func(t *testing.T, m *meshtest.Mesh) {
			sent := delegateToPeer(m, "a", p)
			assert.Equal(t, http.StatusOK,
				p.Post(a, testpeer.Result, testpeer.Success(sent, `{}`).With("result", testpeer.Raw(result))).Status)
			d := m.AwaitEnd(a.Client, protocol.ID(sent.ID()), protocol.StatusFailed, protocol.CodeResultInvalid)
			assert.Nil(t, d.Result)
			assert.EqualValues(t, 30, m.AwaitRecord(d.DelegationID).Tokens)
		})
	}
	m.Run(t, "sub_delegations cannot bypass the limits on a result", func(t *testing.T, m *meshtest.Mesh) {
		sent, long := delegateToPeer(m, "a", p), strings.Repeat("x", 1<<20)
		p.Post(a, testpeer.Result, testpeer.Success(sent, `{"n":1}`).With("sub_delegations", []testpeer.Object{
			{
				"delegation_id": long,
				"delegate":      long,
				"capability_id": long,
				"status":        long,
				"error":         testpeer.Object{"code": long, "message": long},
			},
		}))
		assert.Less(t, len(m.AssertStatus(http.StatusOK, a.Client, "GET /v1/delegations/"+sent.ID(), "")), 64<<10)
	})
}
