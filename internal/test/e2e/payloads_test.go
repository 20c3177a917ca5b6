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

// schemaCapability holds both its input and its output to a schema, given as JSON.
func schemaCapability(id, schema string, extra ...string) string {
	schema = strings.Join(strings.Fields(schema), " ")
	return strings.ReplaceAll(
		meshtest.Capability(id, extra...),
		`schema_version: "1.0"}`,
		`schema_version: "1.0", schema: `+schema+`}`,
	)
}

func TestAwkwardValuesSurviveScopingStoresAndRestarts(t *testing.T) {
	t.Parallel()
	const value = `{"big":9007199254740993,"huge":-123456789012345678901234567890,"price":1.10,"exp":1E+400,"zero":-0,` +
		`"nul":"a\u0000b","cut":"smile \ud83d","low":"\uDE00","text":"<&>é😀\/\u00e9","keys":{"\u0000":1,"\ud83d":2}}`
	const schema = `{"type": "object", "required": ["price", "exp", "zero", "low", "text", "keys"], "properties": {
		"big": {"type": "integer", "minimum": 9007199254740993}, "huge": {"type": "integer"}, "nul": {"type": "string"}, "cut": {"maxLength": 7}}}`
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		s := startStage(t, meshtest.Spec{NewStore: newStore, Apps: []meshtest.App{
			stageApp("a"), {ID: "b", Capabilities: schemaCapability("work", schema, "idempotent: true")},
		}})
		a, b := s.Node("a"), s.Node("b")
		stageRead[agentapi.Capabilities](s, a.Client, "/v1/capabilities")

		// Each step finds the value only in a store: the process that had it in memory has been killed.
		b.Kill()
		id := s.begin(a.Client, meshtest.Request("work", `{"dropped\ud83d\u0000":1,`+value[1:])).DelegationID
		a.Kill()
		b.Start()
		a.Start()
		s.call(id, 1)
		a.Kill()
		b.Kill()
		b.Start()
		call := s.call(id, 2)
		assert.Contains(t, string(call.body), `"context":{"input":`+value+`}`)
		call.reply(`{"data":` + value + `}`)
		s.awaitTask("b", id, agentapi.TaskEnded)
		b.Kill()
		a.Start()
		b.Start()
		assert.Len(t, s.ends(a.Client, id, protocol.StatusSuccess, "").Withheld, 1)
		a.Kill()
		a.Start()
		for _, route := range []string{"", "/events"} {
			assert.Contains(
				t,
				s.answers(http.StatusOK, a.Client, http.MethodGet, "/v1/delegations/"+string(id)+route, ""),
				`"data":`+value,
			)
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
	s := startStage(t, meshtest.Spec{Apps: []meshtest.App{stageApp("a"), b}})
	a := s.app("a")
	for _, generator := range generators {
		s.run(generator, func(t *testing.T, s *stage) {
			const kept = `{"name":"n","home":null,"offices":{"hq":{"city":"c"}},"reports":[{"name":"r","reports":[{"name":"s","home":{"city":"d"}}]}]}`
			call := s.hand(
				a,
				meshtest.Request(generator, `{"name":"n","ssn":1,"home":null,"offices":{"hq":{"city":"c","door":2}},`+
					`"reports":[{"name":"r","reports":[{"name":"s","ssn":3,"home":{"city":"d","street":4}}]}]}`),
			)
			assert.Equal(t, `{"input":`+kept+`}`, string(call.Context))
			assert.ElementsMatch(
				t,
				[]string{
					"/input/ssn",
					"/input/offices/hq/door",
					"/input/reports/0/reports/0/ssn",
					"/input/reports/0/reports/0/home/street",
				},
				s.finish(a, call, `{"data":`+kept+`}`).Withheld,
			)

			invalid := s.refused(
				a,
				meshtest.Request(generator, `{"name":"n","reports":[{"name":""}]}`),
				protocol.CodeContextInvalid,
			)
			assert.Contains(t, invalid.Error.Details[0].Path, "/input/reports")
		})
	}
}

func TestDelegateHoldsItsAgentToTheOutputType(t *testing.T) {
	t.Parallel()
	wire := &stageWire{t: t}
	s := startStage(t, meshtest.Spec{Front: wire.front, Apps: []meshtest.App{
		stageApp("a"),
		{
			ID:           "b",
			Config:       "limits: {max_body: 8KiB}",
			Capabilities: schemaCapability("work", `{"type": "object", "properties": {"n": {"type": "integer"}}}`),
		},
	}})
	a := s.app("a")
	for name, answer := range map[string]struct{ body, hint string }{
		"against the schema":         {`{"data":{"n":"` + withheldMarker + `"}}`, "/data/n"},
		"partial against the schema": {`{"status":"PARTIAL","data":{"n":"` + withheldMarker + `"}}`, "/data/n"},
		"without data":               {`{"n":1}`, "data"},
		"with a sidecar's status":    {`{"status":"TIMEOUT"}`, "status"},
		"too large":                  {`{"data":{"s":"` + strings.Repeat("x", 9000) + `"}}`, "max_body"},
		"too large once wrapped":     {`{"data":{"s":"` + strings.Repeat("x", 8150) + `"}}`, "max_body"},
	} {
		for form, give := range map[string]func(*stage, *stageCall){
			"200": func(_ *stage, call *stageCall) { call.reply(answer.body) },
			"202": func(s *stage, call *stageCall) {
				call.detach()
				s.raw(call.Client, http.MethodPost, "/v1/task/result", answer.body)
			},
		} {
			s.run(name+" after "+form, func(t *testing.T, s *stage) {
				call := s.hand(a, s.job("b", "work"))
				give(s, call)
				d := s.ends(a, call.DelegationID, protocol.StatusFailed, protocol.CodeResultInvalid)
				assert.Nil(t, d.Result)
				assert.Contains(t, string(protocol.Marshal(d.Error)), answer.hint)
			})
		}
	}
	assert.NotContains(t, wire.String(), withheldMarker, "an invalid result left its sidecar")

	s.run("an invalid result is still paid for", func(t *testing.T, s *stage) {
		call := s.hand(a, s.job("b", "work"))
		call.reply(`{"data":[],"tokens":{"input_tokens":5,"output_tokens":6}}`)
		assert.EqualValues(t, 11, s.recorded(call.DelegationID).Tokens)
	})
	s.run("a result may come before the 202", func(t *testing.T, s *stage) {
		call := s.hand(a, s.job("b", "work"))
		_, err := call.Result(t.Context(), &agentapi.Answer{Data: protocol.Raw(`{"n":1}`)})
		require.NoError(t, err)
		call.detach()
		assert.Equal(t, &protocol.Result{ContextType: "output", SchemaVersion: "1.0", Data: protocol.Raw(`{"n":1}`)},
			s.ends(a, call.DelegationID, protocol.StatusSuccess, "").Result)
	})
}
