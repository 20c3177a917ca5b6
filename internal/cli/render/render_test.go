package render

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
)

// controls holds characters that a terminal would act on.
const controls = "\x1b\a\b\r\t\x7f\u009b\u202e\u2028"

func TestNoViewPassesOnWhatATerminalActsOn(t *testing.T) {
	const text = "a" + controls + "\nforged"
	failure := &protocol.Error{
		Code:       text,
		Message:    text,
		ReasonCode: text,
		Details:    []protocol.Detail{{Path: text, Message: "b" + text}},
	}
	summary := agentapi.Summary{
		DelegationID:  text,
		Originator:    text,
		Delegate:      text,
		CapabilityID:  text,
		Status:        text,
		WaitingFor:    text,
		WaitingReason: text,
		Error:         failure,
	}
	schema := protocol.Raw(protocol.Marshal(text))
	offer := agentapi.Offer{AppID: text, Capability: &manifest.Capability{
		ID:          text,
		Description: text,
		Models:      []string{text},
		Output:      manifest.OutputType{ContextType: text, Schema: schema},
		Inputs:      []manifest.InputType{{ContextType: text, SchemaVersion: text, Description: text, Schema: schema}},
	}}
	d := &agentapi.Delegation{
		Summary:    summary,
		Withheld:   []string{text},
		Progress:   &protocol.Report{Message: text},
		LateResult: &protocol.Outcome{Status: text},
		SubDelegations: []protocol.SubDelegation{
			{DelegationID: text, Delegate: text, CapabilityID: text, Status: text, Error: failure},
		},
	}
	var out strings.Builder
	Delegation(&out, d)
	JSON(&out, d)
	Value(&out, schema)
	DryRun(&out, &agentapi.DryRun{
		Delegate: text, CapabilityID: text, RuleID: text, Error: failure,
		Governance: &protocol.Governance{Models: []string{text}},
	})
	Delegations(&out, []agentapi.Summary{summary})
	Tasks(&out, []agentapi.TaskSummary{
		{DelegationID: text, Sender: text, CapabilityID: text, Status: protocol.StatusFailed, Error: failure},
	})
	Task(&out, &agentapi.TaskDetail{TaskSummary: agentapi.TaskSummary{Sender: text, Originator: text}, Cause: text})
	NewLive(&out, agentapi.Summary{}).See(localclient.Event{Status: &summary})
	Offers(&out, []agentapi.Offer{offer})
	Offer(&out, offer)
	Peers(&out, &agentapi.Peers{NotifyProblems: []string{text}, Peers: []agentapi.Peer{
		{AppID: text, URL: text, LastError: text, Keys: []agentapi.PeerKey{{Fingerprint: text}}},
	}})
	Usage(&out, &ledger.Usage{By: text, Groups: []ledger.Group{{Key: text}}})

	assert.False(t, strings.ContainsAny(out.String(), controls), "%q", out.String())
	assert.NotContains(t, out.String(), "\nforged")
	assert.Contains(t, out.String(), `a\x1b\a\b\r\t\x7f\u009b\u202e\u2028\nforged`)
}

func TestJSONChangesNoValue(t *testing.T) {
	var out strings.Builder
	Value(&out, protocol.Raw(`[9007199254740993, 1.10, "\ud83d", "é🎨"]`))
	assert.Equal(t, "[\n  9007199254740993,\n  1.10,\n  \"\\ud83d\",\n  \"é🎨\"\n]\n", out.String())

	out.Reset()
	JSON(&out, `\`+controls)
	var back string
	require.Nil(t, protocol.Unmarshal([]byte(out.String()), &back))
	assert.Equal(t, `\`+controls, back)
}
