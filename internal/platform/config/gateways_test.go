package config_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/config"
	"imdp/internal/test/kit/filetest"
)

func TestModelGateways(t *testing.T) {
	t.Setenv("KEY", "sk-1234\r\n")
	c, err := config.LoadSidecar(write(t, sidecar+`model_gateways:
  - {api: OpenAI, url: "https://llm.test/v1/", key: "env:KEY", models: {small: 4.10, large: b}, allow: [n],
     needs_max_tokens: true}
  - {api: anthropic, url: "http://127.0.0.1:1", max_output: 100}
`), nil)
	require.NoError(t, err)
	assert.Equal(t, []config.ModelGateway{
		{
			Name: "model_gateways[0]", API: config.OpenAI, URL: "https://llm.test/v1", Key: "sk-1234", MaxOutput: 4096,
			Models: []config.ModelName{{Policy: "small", Provider: "4.10"}, {Policy: "large", Provider: "b"}},
			Allow:  []config.ModelFeature{config.FeatureChoices}, NeedsMaxTokens: true,
		},
		{Name: "model_gateways[1]", API: config.Anthropic, URL: "http://127.0.0.1:1", MaxOutput: 100},
	}, c.ModelGateways)
}

func TestFaultsOfModelGateways(t *testing.T) {
	t.Setenv("EMPTY", " ")
	const good = "{api: openai, url: 'https://llm.test/v1'"
	for entries, want := range map[string]string{
		"{url: 'https://llm.test'}":                               "api: is missing",
		"{api: gemini, url: 'https://llm.test'}":                  "must be one of openai, anthropic",
		"{api: openai}":                                           "url: is missing",
		"{api: openai, url: 'http://llm.test/v1'}":                "would send plain text",
		"{api: anthropic, url: 'https://llm.test/v1'}":            "ends in /v1",
		"{api: openai, url: 'https://llm.test/v1/responses'}":     "ends in /responses",
		good + ", key: sk-hunter2}":                               "never written in this file",
		good + ", key: 'env:EMPTY'}":                              "is empty",
		good + ", models: [small]}":                               "must be a mapping",
		good + ", models: {}}":                                    "is empty",
		good + ", models: {small: }}":                             "give the provider's name",
		good + `, models: {"*": a}}`:                              "must be one model's name",
		good + ", max_output: 0}":                                 "must be a whole number from 1",
		good + ", allow: [web_search]}":                           "must be one of background, n, provider_tools",
		good + "}, " + good + "}":                                 "only one gateway of an API can take every name",
		good + ", models: {a: b}}, " + good + ", models: {a: c}}": "is also a model of model_gateways[0]",
	} {
		_, err := config.LoadSidecar(write(t, sidecar+"model_gateways: ["+entries+"]"), nil)
		filetest.RequireProblems(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
