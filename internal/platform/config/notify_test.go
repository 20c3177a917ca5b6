package config_test

import (
	"encoding/base64"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/config"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
)

func webhookSecret(size int) string {
	return "whsec_" + base64.StdEncoding.EncodeToString([]byte(strings.Repeat("k", size)))
}

func TestNotify(t *testing.T) {
	t.Setenv("SECRET", "\ufeff"+webhookSecret(24)+"\r\n")
	t.Setenv("CHAT", "https://chat.test/hunter2?key=1\n")
	c, err := config.LoadGovernance(write(t, governance+"notify: [{url: 'env:CHAT', secret: 'env:SECRET'}]"), nil)
	require.NoError(t, err)
	assert.Equal(t, []config.Receiver{{
		Name: "notify[0]", URL: "https://chat.test/hunter2?key=1", Key: config.Secret(strings.Repeat("k", 24)),
		Events: []protocol.EventType{protocol.EventApprovalRequested, protocol.EventBudgetExhausted},
	}}, c.Notify)
}

func TestFaultsOfNotify(t *testing.T) {
	t.Setenv("GOOD", webhookSecret(32))
	t.Setenv("SHORT", webhookSecret(23))
	t.Setenv("LONG", webhookSecret(65))
	t.Setenv("DAMAGED", "whsec_hunter2!")
	const url, good = "url: 'https://chat.test/hunter2', ", "secret: 'env:GOOD'"
	for entries, want := range map[string]string{
		"{" + good + "}": "notify[0].url: is missing",
		"{url: 'http://chat.test/hunter2', " + good + "}": "would send plain text",
		"{" + url + "}":                                    "secret: is missing",
		"{" + url + "secret: whsec_hunter2}":               "never written in this file",
		"{" + url + "secret: 'file:keys/x'}":               "must be whsec_ followed by base64",
		"{" + url + "secret: 'env:DAMAGED'}":               "must be whsec_ followed by base64",
		"{" + url + "secret: 'env:SHORT'}":                 "encodes 23 bytes and needs 24 to 64",
		"{" + url + "secret: 'env:LONG'}":                  "encodes 65 bytes",
		"{" + url + good + ", events: []}":                 "is empty",
		"{" + url + good + ", events: approval.requested}": "must be a list",
		"{" + url + good + ", events: [delegation.ended]}": "which has [approval.requested budget.exhausted]",
		"{" + url + good + "}, {" + url + good + "}":       "is also the URL of notify[0]",
	} {
		_, err := config.LoadGovernance(write(t, governance+"notify: ["+entries+"]"), nil)
		filetest.RequireProblems(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
