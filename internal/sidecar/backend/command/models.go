package command

import (
	"slices"
	"strings"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/config"
)

// sdk names the variables that one vendor's SDKs read.
type sdk struct {
	url, key string
	// others are further names for the URL or the key.
	others []string
}

func sdkOf(api config.ModelAPI) sdk {
	if api == config.OpenAI {
		return sdk{"OPENAI_BASE_URL", "OPENAI_API_KEY", []string{"OPENAI_API_BASE"}}
	}
	return sdk{"ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY", []string{"ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_BASE"}}
}

// OwnModelVariable returns the first variable of run.env that sets the key or the URL of a vendor's SDKs, or "". Such a
// program gets neither from the sidecar, so that no key is sent to a server that it is not meant for.
func OwnModelVariable(env []string, api config.ModelAPI) string {
	vendor := sdkOf(api)
	for _, variable := range env {
		name, _, _ := strings.Cut(variable, "=")
		if name == vendor.url || name == vendor.key || slices.Contains(vendor.others, name) {
			return name
		}
	}
	return ""
}

// modelVariables point the vendors' SDKs at the sidecar, with the task's token as their key.
func modelVariables(sidecar agentapi.Sidecar, env []string) (variables []string) {
	add := func(api config.ModelAPI, url string) {
		if vendor := sdkOf(api); url != "" && OwnModelVariable(env, api) == "" {
			variables = append(variables, vendor.url+"="+url, vendor.key+"="+sidecar.Token)
		}
	}
	add(config.OpenAI, sidecar.OpenAIURL)
	add(config.Anthropic, sidecar.AnthropicURL)
	return variables
}
