package a2a

import (
	"cmp"
	stdjson "encoding/json"
	"net/http"
	"strings"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/originator"
)

const (
	plainText = "text/plain"
	// capabilityExtension is the entry of a card that holds the capability's schemas, which A2A has no field for.
	capabilityExtension = "urn:imdp:capability"
	securityScheme      = "token"
)

// serveCard answers with the agent's card, if a rule could allow the caller to use the agent.
func (s *server) serveCard(c *call, r *http.Request) error {
	offer, err := s.Originator.Offer(r.Context(), c.caller, c.delegate, c.capabilityID, false)
	if refusal := protocol.AsError(err); refusal != nil && refusal.Retryable {
		return protocol.Errorf(protocol.CodeUnavailable, "%s", refusal.Message).RetryAfter(1)
	}
	if err != nil {
		return err
	}
	digest, contract := offer.Contract()
	if err := c.caller.Hold.Take(r.Context(), originator.LoadCopies*int64(len(contract))); err != nil {
		return err
	}
	card, err := stdjson.Marshal(s.cardOf(offer, digest, contract))
	if err != nil {
		return err
	}
	c.response.Header().Set("Cache-Control", "private, max-age=60")
	httpx.Answer{Status: http.StatusOK, Body: card}.SendHeld(c.response.ResponseWriter, c.caller.Hold)
	return nil
}

func (s *server) cardOf(offer agentapi.Offer, digest string, contract []byte) *sdk.AgentCard {
	url := s.LocalURL + "/a2a/" + offer.AppID + "/" + offer.ID
	summary := cmp.Or(offer.Description, "Hands "+offer.ID+" to the agent "+offer.AppID+".")
	limits := "It takes no files, and keeps no history of messages."
	if !offer.CanContinue {
		limits += " It takes one task in each context, and asks no questions."
	}
	inputModes := []string{httpx.JSON}
	if input := soleInput(offer.Capability); input != nil && input.Schema.TakesText() {
		inputModes = append(inputModes, plainText)
	}
	return &sdk.AgentCard{
		Name:        offer.AppID + "/" + offer.ID,
		Description: summary,
		Version:     protocol.Clip(digest, 12),
		SupportedInterfaces: []*sdk.AgentInterface{
			sdk.NewAgentInterface(url, sdk.TransportProtocolJSONRPC),
			sdk.NewAgentInterface(url, sdk.TransportProtocolHTTPJSON),
		},
		Capabilities: sdk.AgentCapabilities{
			Streaming: true,
			Extensions: []sdk.AgentExtension{{
				URI:         capabilityExtension,
				Description: "The capability behind this agent, with the schemas of its inputs and its result.",
				Params:      map[string]any{"capability": stdjson.RawMessage(contract)},
			}},
		},
		DefaultInputModes:  inputModes,
		DefaultOutputModes: []string{httpx.JSON, plainText},
		Skills: []sdk.AgentSkill{{
			ID:          offer.ID,
			Name:        offer.ID,
			Description: summary + "\n\n" + describeInputs(offer.Capability) + " " + limits,
			Tags:        []string{offer.AppID},
		}},
		SecuritySchemes: sdk.NamedSecuritySchemes{securityScheme: sdk.HTTPAuthSecurityScheme{
			Scheme:      "Bearer",
			Description: "The sidecar's local.token, or the sidecar.token of a task.",
		}},
		SecurityRequirements: sdk.SecurityRequirementsOptions{{securityScheme: {}}},
	}
}

// describeInputs says what a message must hold.
func describeInputs(capability *manifest.Capability) string {
	if len(capability.Inputs) == 0 {
		return "Send a data part with an empty object."
	}
	members := make([]string, len(capability.Inputs))
	for i, input := range capability.Inputs {
		members[i] = input.ContextType
		if !input.Required {
			members[i] += " (optional)"
		}
	}
	return "Send a data part with an object that has these members: " + strings.Join(members, ", ") + "."
}
