package modelclient_test

import (
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/platform/config"
	"imdp/internal/sidecar/modelclient"
)

func TestAnUnknownAuthorityNamesTheSettingToChange(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	_, err := new(http.Transport).RoundTrip(httptest.NewRequest(http.MethodGet, server.URL, nil))
	assert.ErrorContains(t, modelclient.WithoutContent(err), "tls.ca")
}

func TestWhichGatewayAndModelANameMeans(t *testing.T) {
	name := func(policy, provider string) config.ModelName {
		return config.ModelName{Policy: policy, Provider: provider}
	}
	var client modelclient.Client
	client.Configure([]config.ModelGateway{
		{Name: "rest", API: config.OpenAI},
		{Name: "listed", API: config.OpenAI, Models: []config.ModelName{
			name("small", "a"), name("cheap", "a"), name("large", "b"), name("other", "large"),
		}},
		{Name: "second", API: config.Anthropic, Models: []config.ModelName{name("small", "c")}},
	})
	for _, c := range []struct {
		api                 config.ModelAPI
		name, allowed, want string
	}{
		{config.OpenAI, "small", "small", "listed small a"},
		{config.OpenAI, "a", "cheap", "listed cheap a"},
		{config.OpenAI, "large", "*", "listed large b"},
		{config.OpenAI, "z", "z", "rest z z"},
		{config.Anthropic, "small", "*", "second small c"},
		{config.OpenAI, "z", "small", "MODEL_NOT_ALLOWED"},
		{config.OpenAI, "*", "small", "MODEL_NOT_ALLOWED"},
		{config.OpenAI, "large", "other", "MODEL_NOT_ALLOWED"},
		// A listed model is always judged by the policy's name, even if another gateway would take the provider's.
		{config.OpenAI, "b", "b", "MODEL_NOT_ALLOWED"},
		{config.Anthropic, "large", "*", "NOT_FOUND"},
	} {
		var got string
		if target, fault := client.Find(c.api, c.name, []string{c.allowed}); fault != nil {
			got = string(fault.Code)
		} else {
			got = target.Name + " " + target.Model.Policy + " " + target.Model.Provider
		}
		assert.Equal(t, c.want, got, "%+v", c)
	}
}
