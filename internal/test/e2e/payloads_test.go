package e2e

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/project"
)

// schemaCapability returns a capability whose input and output both have the given JSON schema.
func schemaCapability(id, schema string, extra ...string) string {
	schema = strings.Join(strings.Fields(schema), " ")
	return strings.ReplaceAll(meshtest.Capability(id, extra...), `schema_version: "1.0"}`,
		`schema_version: "1.0", schema: `+schema+`}`)
}

func TestAwkwardValuesSurviveScopingStoresAndRestarts(t *testing.T) {
	t.Parallel()
	const value = `{"big":9007199254740993,"huge":-123456789012345678901234567890,` +
		`"price":1.10,"exp":1E+400,"zero":-0,"nul":"a\u0000b","cut":"smile \ud83d","low":"\uDE00",` +
		`"text":"<&>é😀\/\u00e9","keys":{"\u0000":1,"\ud83d":2}}`
	const schema = `{"type": "object", "required": ["price", "exp", "zero", "low", "text", "keys"], "properties": {
		"big": {"type": "integer", "minimum": 9007199254740993}, "huge": {"type": "integer"},
		"nul": {"type": "string"}, "cut": {"maxLength": 7}}}`
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		m := meshtest.Start(t, meshtest.Spec{NewStore: newStore, Apps: []meshtest.App{
			{ID: "a"}, {ID: "b", Capabilities: schemaCapability("work", schema, "idempotent: true")},
		}})
		a, b := m.Node("a"), m.Node("b")
		meshtest.Read[agentapi.Capabilities](m, a.Client, "/v1/capabilities")

		// Each step finds the value only in a store: the process that had it in memory has been killed.
		b.Kill()
		id := m.Begin(a.Client, meshtest.Request("work", `{"dropped\ud83d\u0000":1,`+value[1:])).DelegationID
		a.Kill()
		b.Start()
		a.Start()
		m.AwaitCall(id, 1)
		a.Kill()
		b.Restart()
		call := m.AwaitCall(id, 2)
		assert.Contains(t, string(call.Body), `"context":{"input":`+value+`}`)
		call.Reply(`{"data":` + value + `}`)
		m.Node("b").AwaitTask(id, agentapi.TaskEnded)
		b.Kill()
		a.Start()
		b.Start()
		assert.Len(t, m.AwaitEnd(a.Client, id, protocol.StatusSuccess, "").Withheld, 1)
		a.Restart()
		for _, route := range []string{"", "/events"} {
			assert.Contains(t, m.AssertStatus(http.StatusOK, a.Client, "GET /v1/delegations/"+string(id)+route, ""),
				`"data":`+value)
		}
	})
}

func TestGeneratedSchemasPruneAndValidateAcrossAMesh(t *testing.T) {
	t.Parallel()
	generators, b := []string{"pydantic", "zod"}, meshtest.App{ID: "b"}
	for _, generator := range generators {
		schema, err := os.ReadFile(project.Path("internal/capability/scope/testdata/" + generator + ".json"))
		require.NoError(t, err)
		b.Capabilities += schemaCapability(generator, string(schema))
	}
	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{{ID: "a"}, b}})
	a := m.Client("a")
	for _, generator := range generators {
		m.Run(t, generator, func(t *testing.T, m *meshtest.Mesh) {
			const kept = `{"name":"n","home":null,"offices":{"hq":{"city":"c"}},` +
				`"reports":[{"name":"r","reports":[{"name":"s","home":{"city":"d"}}]}]}`
			const given = `{"name":"n","ssn":1,"home":null,"offices":{"hq":{"city":"c","door":2}},` +
				`"reports":[{"name":"r","reports":[{"name":"s","ssn":3,"home":{"city":"d","street":4}}]}]}`
			call := m.Hold(a, meshtest.Request(generator, given))
			assert.Equal(t, `{"input":`+kept+`}`, string(call.Context))
			assert.ElementsMatch(
				t,
				[]string{
					"/input/ssn",
					"/input/offices/hq/door",
					"/input/reports/0/reports/0/ssn",
					"/input/reports/0/reports/0/home/street",
				},
				m.Finish(a, call, `{"data":`+kept+`}`).Withheld,
			)

			invalid := m.RequireRejected(a, meshtest.Request(generator, `{"name":"n","reports":[{"name":""}]}`),
				protocol.CodeContextInvalid)
			assert.Contains(t, invalid.Error.Details[0].Path, "/input/reports")
		})
	}
}

func TestDelegateHoldsItsAgentToTheOutputType(t *testing.T) {
	t.Parallel()
	wire := &meshtest.Recorder{}
	m := meshtest.Start(t, meshtest.Spec{Intercept: wire.Intercept, Apps: []meshtest.App{
		{ID: "a"},
		{
			ID:           "b",
			Config:       "limits: {max_body: 8KiB}",
			Capabilities: schemaCapability("work", `{"type": "object", "properties": {"n": {"type": "integer"}}}`),
		},
	}})
	a := m.Client("a")
	for name, answer := range map[string]struct{ body, hint string }{
		"against the schema":         {`{"data":{"n":"` + withheldMarker + `"}}`, "/data/n"},
		"partial against the schema": {`{"status":"PARTIAL","data":{"n":"` + withheldMarker + `"}}`, "/data/n"},
		"without data":               {`{"n":1}`, "data"},
		"with a sidecar's status":    {`{"status":"TIMEOUT"}`, "status"},
		"too large":                  {`{"data":{"s":"` + strings.Repeat("x", 9000) + `"}}`, "max_body"},
		"too large once wrapped":     {`{"data":{"s":"` + strings.Repeat("x", 8150) + `"}}`, "max_body"},
	} {
		for form, give := range map[string]func(*meshtest.Mesh, *meshtest.Call){
			"200": func(_ *meshtest.Mesh, call *meshtest.Call) { call.Reply(answer.body) },
			"202": func(m *meshtest.Mesh, call *meshtest.Call) {
				call.Accept()
				m.Send(call.Client, "POST /v1/task/result", answer.body)
			},
		} {
			m.Run(t, name+" after "+form, func(t *testing.T, m *meshtest.Mesh) {
				call := m.Hold(a, meshtest.RequestTo("b", "work"))
				give(m, call)
				d := m.AwaitEnd(a, call.DelegationID, protocol.StatusFailed, protocol.CodeResultInvalid)
				assert.Nil(t, d.Result)
				assert.Contains(t, string(protocol.Marshal(d.Error)), answer.hint)
			})
		}
	}
	assert.NotContains(t, wire.String(), withheldMarker, "an invalid result left its sidecar")

	m.Run(t, "an invalid result is still paid for", func(t *testing.T, m *meshtest.Mesh) {
		call := m.Hold(a, meshtest.RequestTo("b", "work"))
		call.Reply(`{"data":[],"tokens":{"input_tokens":5,"output_tokens":6}}`)
		assert.EqualValues(t, 11, m.AwaitRecord(call.DelegationID).Tokens)
	})
}
