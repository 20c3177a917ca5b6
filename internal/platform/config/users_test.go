package config_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/config"
	"imdp/internal/test/kit/filetest"
)

func TestUsers(t *testing.T) {
	t.Setenv("IMDP_USERS_REQUIRED", "true")
	c, err := config.LoadGovernance(write(t, governance+"users: {issuer: 'https://id.test/', audience: 007}"), nil)
	require.NoError(t, err)
	assert.Equal(t, &config.Users{Issuer: "https://id.test/", Audience: "007", Required: true}, c.Users)

	for extra, want := range map[string][]string{
		"":                                   {"users.audience", "users.issuer"},
		"users: {issuer: 'https://id.test'}": {"users.audience"},
		"users: {issuer: 'http://id.test', audience: a}": {"plain text"},
	} {
		_, err := config.LoadGovernance(write(t, governance+extra), nil)
		filetest.RequireProblems(t, err, want...)
	}
}
