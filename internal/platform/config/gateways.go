package config

import (
	"slices"
	"strings"

	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
)

const (
	maxGateways = 16
	// DefaultMaxOutput is the output limit of a model call that sets none, unless its gateway has `max_output`.
	DefaultMaxOutput = 4096
)

// ModelAPI is the vendor's API that a gateway speaks.
type ModelAPI string

// The APIs that a sidecar can meter.
const (
	OpenAI    ModelAPI = "openai"
	Anthropic ModelAPI = "anthropic"
)

// ModelFeature is a part of a vendor's API that escapes the cap or the count. A gateway's `allow` must list it.
type ModelFeature string

// The features that are refused by default.
const (
	FeatureBackground       ModelFeature = "background"
	FeatureChoices          ModelFeature = "n"
	FeatureProviderTools    ModelFeature = "provider_tools"
	FeatureFallbacks        ModelFeature = "fallbacks"
	FeatureCompaction       ModelFeature = "compaction"
	FeaturePremiumTiers     ModelFeature = "premium_tiers"
	FeaturePreviousResponse ModelFeature = "previous_response_id"
	FeatureConversation     ModelFeature = "conversation"
	// FeatureStoredState covers whatever else a request can name that the provider has stored, such as a file.
	FeatureStoredState ModelFeature = "stored_state"
	// FeatureOverrides covers the fields by which a gateway lets its caller choose another server, model or limit.
	FeatureOverrides ModelFeature = "overrides"
)

// ModelGateway is an entry of `model_gateways`: a provider, or a gateway in front of providers.
type ModelGateway struct {
	// Name is the entry's key in the file, such as model_gateways[0].
	Name string
	API  ModelAPI
	// URL is a base URL as the vendor's SDK takes it, with no trailing slash.
	URL string
	// Key is empty for a server that needs none.
	Key Secret
	// Models is in the file's order. If it is empty, the gateway takes each name that no other gateway lists.
	Models    []ModelName
	MaxOutput int64
	// NeedsMaxTokens says that the server ignores max_completion_tokens.
	NeedsMaxTokens bool
	Allow          []ModelFeature
}

// ModelName pairs the policy's name for a model with the provider's.
type ModelName struct{ Policy, Provider string }

func (l *loader) modelGateways() (gateways []ModelGateway) {
	list := l.root.Get("model_gateways")
	for _, v := range list.List() {
		g := l.modelGateway(v.Keys("api", "url", "key", "models", "max_output", "needs_max_tokens", "allow"))
		for _, earlier := range gateways {
			if earlier.API == g.API {
				reportOverlap(v.Get("models"), g, earlier)
			}
		}
		gateways = append(gateways, g)
	}
	if len(gateways) > maxGateways {
		list.Problem("has %d gateways, and may have at most %d", len(gateways), maxGateways)
	}
	return gateways
}

func (l *loader) modelGateway(v yamlfile.Value) ModelGateway {
	api := v.Get("api").Required("write openai or anthropic")
	g := ModelGateway{
		Name:           v.Key(),
		API:            ModelAPI(api.OneOf(string(OpenAI), string(Anthropic))),
		URL:            l.baseURL(v.Get("url").Required("give the base URL, as the vendor's SDK takes it")),
		Key:            l.claim(v.Get("key"), l.Token(v.Get("key"), 0), "model_gateways"),
		Models:         modelNames(v.Get("models")),
		MaxOutput:      int64(v.Get("max_output").Int(DefaultMaxOutput, 1, 1_000_000_000)),
		NeedsMaxTokens: v.Get("needs_max_tokens").Bool(false),
	}
	if v.Get("key").IsSet() && g.Key == "" {
		v.Get("key").Problem("is empty; leave it out if the server needs no key")
	}
	if g.API == Anthropic && strings.HasSuffix(g.URL, "/v1") {
		v.Get("url").Problem("ends in /v1, which Anthropic's paths already begin with; remove that part")
	}
	for _, path := range []string{"/chat/completions", "/responses", "/embeddings", "/v1/messages"} {
		if strings.HasSuffix(g.URL, path) {
			v.Get("url").Problem("ends in %s, which the sidecar adds itself; remove that part", path)
		}
	}
	for _, feature := range v.Get("allow").List() {
		g.Allow = append(g.Allow, ModelFeature(feature.Required("name a feature").OneOf(
			string(FeatureBackground), string(FeatureChoices), string(FeatureProviderTools), string(FeatureFallbacks),
			string(FeatureCompaction), string(FeaturePremiumTiers), string(FeaturePreviousResponse),
			string(FeatureConversation), string(FeatureStoredState), string(FeatureOverrides),
		)))
	}
	return g
}

func modelNames(mapping yamlfile.Value) (names []ModelName) {
	for name, v := range mapping.Members() {
		if name == "" || name == "*" || !protocol.ValidLabel(name) {
			v.Problem("must be one model's name in the policy: %s", protocol.LabelRule)
		}
		names = append(names, ModelName{Policy: name, Provider: v.Required("give the provider's name for it").Label()})
	}
	if len(names) > protocol.MaxListLength {
		mapping.Problem("has %d models; the limit is %d", len(names), protocol.MaxListLength)
		return nil
	}
	if mapping.IsMapping() && len(names) == 0 {
		mapping.Problem("is empty; leave it out to pass each name on as it is")
	}
	return names
}

// reportOverlap makes sure that each of the policy's names leads to one gateway of an API.
func reportOverlap(models yamlfile.Value, g, earlier ModelGateway) {
	if len(g.Models) == 0 && len(earlier.Models) == 0 {
		models.Problem("is missing, as in %s; only one gateway of an API can take every name", earlier.Name)
	}
	for _, name := range g.Models {
		if slices.ContainsFunc(earlier.Models, func(other ModelName) bool { return other.Policy == name.Policy }) {
			models.Get(name.Policy).Problem("is also a model of %s; list it at one gateway of an API", earlier.Name)
		}
	}
}
