package modelapi

import (
	"slices"
	"strings"

	"imdp/internal/platform/config"
	"imdp/internal/protocol"
)

// featureField is a top-level field that turns on a feature, unless it has one of the ordinary values.
type featureField struct {
	name     string
	feature  config.ModelFeature
	ordinary []string
}

// featureFields apply at every endpoint, since a gateway that translates between APIs may read any of them. Beside the
// vendors' own fields, there are those by which gateways and self-hosted servers let a caller do the same.
var featureFields = []featureField{
	{name: "background", feature: config.FeatureBackground},

	{name: "previous_response_id", feature: config.FeaturePreviousResponse},
	{name: "conversation", feature: config.FeatureConversation},
	{name: "prompt", feature: config.FeatureStoredState},
	{name: "container", feature: config.FeatureStoredState},
	{name: "thread", feature: config.FeatureStoredState},
	{name: "prompt_id", feature: config.FeatureStoredState},

	{name: "web_search_options", feature: config.FeatureProviderTools},
	{name: "mcp_servers", feature: config.FeatureProviderTools},
	{name: "multi_agent", feature: config.FeatureProviderTools},
	{name: "plugins", feature: config.FeatureProviderTools},
	{name: "data_sources", feature: config.FeatureProviderTools},
	{name: "search_parameters", feature: config.FeatureProviderTools},

	{name: "fallbacks", feature: config.FeatureFallbacks},
	{name: "models", feature: config.FeatureFallbacks},
	{name: "context_window_fallbacks", feature: config.FeatureFallbacks},
	{name: "context_window_fallback_dict", feature: config.FeatureFallbacks},
	{name: "content_policy_fallbacks", feature: config.FeatureFallbacks},
	// LiteLLM takes these as an order to skip the model and call its fallback.
	{name: "mock_testing_fallbacks", feature: config.FeatureFallbacks},
	{name: "mock_testing_context_fallbacks", feature: config.FeatureFallbacks},
	{name: "mock_testing_content_policy_fallbacks", feature: config.FeatureFallbacks},

	{name: "compaction", feature: config.FeatureCompaction},

	{"service_tier", config.FeaturePremiumTiers, []string{"auto", "default", "flex", "standard_only"}},
	{"speed", config.FeaturePremiumTiers, []string{"standard"}},
	{"inference_geo", config.FeaturePremiumTiers, []string{"global"}},

	{name: "api_base", feature: config.FeatureOverrides},
	{name: "base_url", feature: config.FeatureOverrides},
	{name: "custom_llm_provider", feature: config.FeatureOverrides},
	{name: "deployment_id", feature: config.FeatureOverrides},
	{name: "deployment_url", feature: config.FeatureOverrides},
	{name: "sagemaker_base_url", feature: config.FeatureOverrides},
	{name: "aws_bedrock_runtime_endpoint", feature: config.FeatureOverrides},
	{name: "model_id", feature: config.FeatureOverrides},
	{name: "preset", feature: config.FeatureOverrides},
	{name: "router_settings_override", feature: config.FeatureOverrides},
	{name: "model_list", feature: config.FeatureOverrides},
	{name: "user_config", feature: config.FeatureOverrides},
	{name: "extra_body", feature: config.FeatureOverrides},
	{name: "extra_headers", feature: config.FeatureOverrides},
	{name: "headers", feature: config.FeatureOverrides},
	{name: "provider_specific_header", feature: config.FeatureOverrides},
	{name: "max_new_tokens", feature: config.FeatureOverrides},
	{name: "n_predict", feature: config.FeatureOverrides},
	{name: "num_predict", feature: config.FeatureOverrides},
}

// use is a request's first use of a feature. What names it for the agent.
type use struct {
	feature config.ModelFeature
	what    string
}

// Check refuses a request that uses a feature which is not in allowed.
func (r *Request) Check(allowed []config.ModelFeature) *protocol.Error {
	for _, u := range r.uses {
		if !slices.Contains(allowed, u.feature) {
			return protocol.Errorf(protocol.CodeFeatureNotAllowed,
				"%s is refused, because it escapes the cap or the count of tokens; "+
					"the operator can list `%s` in the gateway's `allow`", u.what, u.feature)
		}
	}
	return nil
}

func (j *judge) note(feature config.ModelFeature, what string) {
	if slices.ContainsFunc(j.uses, func(u use) bool { return u.feature == feature }) {
		return
	}
	j.uses = append(j.uses, use{feature, what})
	if feature != config.FeatureChoices && feature != config.FeaturePremiumTiers {
		j.input.unbounded = true
	}
}

// readFeatures notes the features that the top-level fields turn on.
func (j *judge) readFeatures(fields object) {
	for _, known := range featureFields {
		if f := fields[known.name]; f.inUse() && !slices.Contains(known.ordinary, f.text()) {
			j.note(known.feature, "`"+f.name+"`")
		}
	}
	// LiteLLM calls every model of such a list.
	if strings.Contains(fields["model"].text(), ",") {
		j.note(config.FeatureFallbacks, "a list of names in `model`")
	}
	if mode := j.object(fields["reasoning"], "mode")["mode"]; mode.inUse() && mode.text() != "standard" {
		j.note(config.FeaturePremiumTiers, "`reasoning.mode`")
	}
	// OpenAI's context_management is a list of edits, and Anthropic's is an object that holds one.
	edits := fields["context_management"]
	if edits.value.Kind() == '{' {
		edits = j.object(edits, "edits")["edits"]
	}
	edits.items(func(edit field) {
		if !strings.HasPrefix(j.object(edit, "type")["type"].text(), "clear_") {
			j.note(config.FeatureCompaction, "compaction in `context_management`")
		}
	})
	fields["tools"].items(j.readTool)
}

// tool is what decides who runs a tool.
type tool struct {
	kind, execution, environment string
	named                        bool
}

// readTool notes a tool unless the agent is known to run it. So a kind that a vendor adds later is refused.
func (j *judge) readTool(f field) {
	if members := j.object(f, "type", "tools"); members["type"].text() == "namespace" {
		members["tools"].items(j.readSingleTool)
	} else {
		j.readSingleTool(f)
	}
}

func (j *judge) readSingleTool(f field) {
	members := j.object(f, "type", "name", "execution", "environment")
	t := tool{kind: members["type"].text(), execution: members["execution"].text(), named: members["name"].given()}
	if environment := members["environment"]; environment.value.Kind() == '{' {
		t.environment = j.object(environment, "type")["type"].text()
	}
	j.input.addTool(t)
	if j.endpoint.isClientTool == nil || !j.endpoint.isClientTool(t) {
		j.note(config.FeatureProviderTools, "a tool of the type `"+protocol.Label(t.kind)+"`, which the provider runs,")
	}
}
