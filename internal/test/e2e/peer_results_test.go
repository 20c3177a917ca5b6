package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/testpeer"
)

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
