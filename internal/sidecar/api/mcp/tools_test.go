package mcp

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
)

func offerOf(peer, id string, inputs ...manifest.InputType) agentapi.Offer {
	return agentapi.Offer{AppID: peer, Capability: &manifest.Capability{ID: id, Inputs: inputs}}
}

func TestToolNames(t *testing.T) {
	long := strings.Repeat("x", 62)
	ids := []string{
		"plain", "a.b", "a_b", "a__b", "9lives", "-x", resultTool, "imdp.result", long + "1", long + "2",
		toolName("a.b", ""),
	}
	var offers []agentapi.Offer
	for _, id := range ids {
		offers = append(offers, offerOf("b", id))
	}
	offers = append(offers, offerOf("c", "plain"), offerOf("b", "split"))
	offers = append(offers, offerOf("c", "split", manifest.InputType{ContextType: optionsKey}))
	set := newToolSet(offers, "")
	seen := map[string]bool{}
	for _, tool := range set.listed {
		assert.Regexp(t, `^[A-Za-z_][A-Za-z0-9_-]{0,47}$`, tool.Name)
		seen[tool.Name] = true
	}
	assert.Len(t, seen, len(ownTools())+len(ids)+2)
	assert.Equal(t, "plain", set.targets["plain"].capabilityID)
	assert.Empty(t, set.targets["plain"].delegate)
	assert.Equal(t, "a_b", set.targets["a_b"].capabilityID)
	split := set.targets[toolName("split", "c")]
	assert.Equal(t, "c", split.delegate)
	assert.Equal(t, "_"+optionsKey, split.optionsKey)
}
