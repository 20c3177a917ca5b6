package config_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/config"
	"imdp/internal/test/kit/filetest"
)

func signIn(issuer, roles string) string {
	return "sign_in: {issuer: '" + issuer + "', client_id: imdp, client_secret: file:keys/oidc, roles: " + roles + "}\n"
}

func TestOperators(t *testing.T) {
	const oncall = "operators: [{name: oncall@example.com, token: file:keys/oncall, roles: [Viewer], groups: [finance]}]\n"
	c, err := config.LoadGovernance(write(t, governance+oncall), nil)
	require.NoError(t, err)
	assert.Equal(t, []config.Operator{
		{Name: "local", Token: secret("t"), Roles: []config.Role{config.RoleAdmin}},
		{
			Name:   "oncall@example.com",
			Token:  secret("oncall"),
			Roles:  []config.Role{config.RoleViewer},
			Groups: []string{"finance"},
		},
	}, c.Operators)

	c, err = config.LoadGovernance(write(t, "policy: p.yaml\n"+oncall), nil)
	require.NoError(t, err)
	assert.Len(t, c.Operators, 1, "there is no admin named local without local.token")

	t.Setenv("IMDP_SIGN_IN_CLIENT_SECRET", "short")
	c, err = config.LoadGovernance(write(t, "policy: p.yaml\n"+signIn("https://id.test/", "{Site.SRE: [admin]}")), nil)
	require.NoError(t, err)
	assert.Equal(t, config.Access{SignIn: &config.SignIn{
		Issuer: "https://id.test/", ClientID: "imdp", ClientSecret: "short", GroupsClaim: "groups",
		Roles: map[string][]config.Role{"Site.SRE": {config.RoleAdmin}},
	}}, c.Access)
}

func TestFaultsOfOperators(t *testing.T) {
	for extra, want := range map[string]string{
		"operators: [{name: Local, token: file:keys/x}]":                            "4: operators[0].name: \"local\" is",
		"operators: [{name: 'oidc:a@b', token: file:keys/x}]":                       "no colon",
		"operators: [{name: 'local ', token: file:keys/x}]":                         "a space",
		"operators: [{token: file:keys/x}]":                                         "name: is missing",
		"operators: [{name: x}]":                                                    "token: is missing",
		"operators: [{name: x, token: hunter2}]":                                    "never written in this file",
		"operators: [{name: x, token: file:keys/t}]":                                "same secret as local.token",
		"operators: [{name: x, token: file:keys/a}]":                                "same secret as",
		"operators: [{name: x, token: file:keys/x}, {name: y, token: file:keys/x}]": "same secret as operators[0]",
		"operators: [{name: x, token: file:keys/x}, {name: X, token: file:keys/y}]": "already on line 4",
		"operators: [{name: x, token: file:keys/x, roles: [root]}]":                 "one of viewer, operator, admin",
		"operators: [{name: x, token: file:keys/x, roles: admin}]":                  "must be a list",
		signIn("http://id.test", "{sre: [admin]}"):                                  "would send plain text",
		signIn("https://id.test", "{}"):                                             "nobody could sign in",
		signIn("https://id.test", "{'': [admin]}"):                                  "not empty",
		signIn("https://id.test", "{admin: [sre]}"):                                 "roles.admin[0]: must be one of",
	} {
		_, err := config.LoadGovernance(write(t, governance+extra), nil)
		filetest.RequireProblems(t, err, want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
