package cli

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAUserTokenIsReadFromAFileOrAVariable(t *testing.T) {
	read := func(content string) (string, error) {
		source := userTokenSource{file: filepath.Join(t.TempDir(), "token")}
		require.NoError(t, os.WriteFile(source.file, []byte(content), 0o600))
		token, err := source.read()
		return string(token), err
	}
	t.Setenv(userTokenVariable, "")
	_, err := new(userTokenSource).read()
	assert.EqualError(t, err, "IMDP_USER_TOKEN holds no token")

	t.Setenv(userTokenVariable, "from.the.variable\n")
	token, err := read("\ufeff# A buyer\r\n\r\n a.b.c \r\n")
	require.NoError(t, err)
	assert.Equal(t, "a.b.c", token)

	_, err = read("\n")
	assert.EqualError(t, err, "--user-token-file holds no token")
	_, err = read("a.b.c\nd.e.f\n")
	assert.ErrorContains(t, err, "must be a JWT alone")
	_, err = new(userTokenSource{file: "a.b.c"}).read()
	assert.EqualError(t, err, "--user-token-file cannot be read: no such file or directory")
}

func TestMCPRefusesAnEmptyUserTokenFlag(t *testing.T) {
	_, err := runAlone(newMCPCommand(), "", "--user-token-file", "")
	assert.ErrorContains(t, err, "--user-token-file is empty")
}
