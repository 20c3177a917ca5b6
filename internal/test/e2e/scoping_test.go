package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

// meshWithSchemas starts the apps a and b. For each schema, b has a capability that echoes an input of that schema.
func meshWithSchemas(t *testing.T, schemas map[string]string) *meshtest.Node {
	var capabilities strings.Builder
	for id, schema := range schemas {
		fmt.Fprintf(&capabilities, `  - capability_id: %s
    input_context_types: [{context_type: input, schema: %s}]
    output_context_type: {context_type: output}
    run: {http: "{{agent}}"}
`, id, schema)
	}
	return meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{
		{ID: "a"},
		{ID: "b", Capabilities: capabilities.String(), Agent: meshtest.Agent(meshtest.Echo)},
	}}).Node("a")
}

func assertAgentReceives(t *testing.T, sender *meshtest.Node, capabilityID, given, want string) {
	ended := sender.AskAndAwait(capabilityID, given)
	require.Equal(t, protocol.StatusSuccess, ended.Status, "%+v", ended.Error)
	assert.JSONEq(t, `{"input":`+want+`}`, string(ended.Result.Data))
}

func TestAgentReceivesWhatTheSatisfiedBranchesDeclare(t *testing.T) {
	t.Parallel()
	a := meshWithSchemas(t, map[string]string{
		"either": `{anyOf: [{type: object, required: [id], properties: {id: {type: integer}}},
      {type: object, required: [user], properties: {user: {type: string}}}]}`,
		"maps": `{anyOf: [{type: object, additionalProperties: {type: object, properties: {city: {type: string}}}},
      {type: object, additionalProperties: true}]}`,
		"untyped": `{properties: {name: {}}}`,
	})
	t.Run("a branch that is not satisfied keeps nothing", func(t *testing.T) {
		assertAgentReceives(t, a, "either", `{"id":1,"user":{"password":"p"}}`, `{"id":1}`)
	})
	t.Run("one branch does not prune what another keeps", func(t *testing.T) {
		assertAgentReceives(t, a, "maps", `{"k":{"other":1}}`, `{"k":{"other":1}}`)
	})
	t.Run("a string cannot stand for an object", func(t *testing.T) {
		ended := a.AskAndAwait("untyped", `"{\"name\":\"n\",\"card\":\"4111\"}"`)
		require.NotNil(t, ended.Error)
		assert.Equal(t, protocol.CodeContextInvalid, ended.Error.Code)
	})
}

func TestSchemaOfAnotherDialectIsAppliedByBothSidecars(t *testing.T) {
	t.Parallel()
	a := meshWithSchemas(t, map[string]string{"order": `{$ref: '#/components/schemas/Order', components: {schemas: {
      Order: {type: object, properties: {
        note: {type: [string, null], pattern: '^\p{Script=Han}(?!x)\s.{1,1024}$'},
        wait: {type: number, minimum: 0, exclusiveMinimum: true, nullable: true, unit: ms, ui: {widget: slider}}}}}}}`})
	assertAgentReceives(t, a, "order", `{"note":"漢\u00a0a","wait":null,"card":1}`, `{"note":"漢\u00a0a","wait":null}`)
}
