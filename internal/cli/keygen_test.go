package cli

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol/identity"
	"imdp/internal/test/kit/filetest"
)

func TestKeygen(t *testing.T) {
	keygen := func(args ...string) (string, error) { return runAlone(newKeygenCommand(), "", args...) }
	dir := t.TempDir()
	path := filepath.Join(dir, "keys", "a.key")
	printed, err := keygen(path)
	require.NoError(t, err)
	private, err := identity.ParsePrivate(filetest.Read(t, path))
	require.NoError(t, err)
	assert.Equal(t, private.Public().String()+"\n", printed)
	info, err := os.Stat(path)
	require.NoError(t, err)
	assert.Equal(t, fs.FileMode(0o600), info.Mode())

	_, err = keygen(path)
	assert.ErrorContains(t, err, "never overwritten")
	again, err := keygen("--public", path)
	require.NoError(t, err)
	assert.Equal(t, printed, again)

	_, err = keygen("--public", filetest.Write(t, dir, "a.pub", printed))
	assert.ErrorContains(t, err, "a.pub is a public key")
	_, err = keygen("--public", filepath.Join(dir, "absent"))
	assert.ErrorContains(t, err, "no such file")
	assert.NoFileExists(t, filepath.Join(dir, "absent"))
	_, err = keygen("-")
	assert.ErrorContains(t, err, "never printed")
	_, err = keygen("--public", private.Reveal())
	assert.EqualError(t, err, "give the path of the key's file, not the key itself")
}
