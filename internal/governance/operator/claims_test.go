package operator

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/config"
	"imdp/internal/protocol"
)

var teams = &config.SignIn{GroupsClaim: "teams", Roles: map[string][]Role{"sre": {Stopper}, "audit": {Viewer}}}

func read(t *testing.T, token string) (Operator, error) {
	var c claims
	require.NoError(t, json.Unmarshal([]byte(token), &c))
	return c.operator(teams, "local")
}

func TestOnlyAVerifiedEmailIsAName(t *testing.T) {
	for token, want := range map[string]string{
		`{"email": "oncall@example.com", "email_verified": true}`:        "oidc:oncall@example.com",
		`{"email": "oncall@example.com", "email_verified": "true"}`:      "oidc:oncall@example.com",
		`{"email": "oncall@example.com", "email_verified": "false"}`:     "oidc:sub:local",
		`{"email": "oncall@example.com", "email_verified": false}`:       "oidc:sub:local",
		`{"email": "oncall@example.com", "preferred_username": "other"}`: "oidc:sub:local",
		`{"email": "sub:oncall@example.com", "email_verified": true}`:    "oidc:sub:local",
		`{"email": "oncall@example.com\n", "email_verified": true}`:      "oidc:sub:local",
		`{"email": 7, "email_verified": true}`:                           "oidc:sub:local",
	} {
		o, err := read(t, token)
		require.NoError(t, err)
		assert.Equal(t, want, o.Name, token)
	}
}

func TestGroupsAreAListOrOneString(t *testing.T) {
	for token, want := range map[string][]Role{
		`{"teams": ["sre", "", "\u0000", "audit"]}`: {Viewer, Stopper},
		`{"teams": "sre"}`:                          {Stopper},
		`{"teams": "sre audit"}`:                    nil,
		`{"teams": null}`:                           nil,
		`{"groups": ["sre"]}`:                       nil,
	} {
		o, err := read(t, token)
		require.NoError(t, err)
		assert.Equal(t, want, o.Roles, token)
	}
	_, err := read(t, `{"teams": {"sre": true}}`)
	assert.ErrorContains(t, err, "sign_in.groups_claim")
}

func FuzzClaims(f *testing.F) {
	f.Add("id", `"oncall@example.com"`, `["sre"]`)
	f.Add("", `null`, `"sre"`)
	f.Fuzz(func(t *testing.T, subject, email, groups string) {
		c := claims{"email": []byte(email), "email_verified": []byte("true"), "teams": []byte(groups)}
		if o, err := c.operator(teams, subject); err == nil {
			assert.True(t, strings.HasPrefix(o.Name, emailPrefix) && protocol.ValidLabel(o.Name), o.Name)
			assert.False(t, o.Has(Admin))
		}
	})
}
