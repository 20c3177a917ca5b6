package filetest

import (
	"embed"
	"testing"

	"github.com/stretchr/testify/require"
)

//go:embed released
var released embed.FS

// SharedSecretMesh returns a new folder with what `imdp init DIR a b` wrote in the release that had no identities.
func SharedSecretMesh(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	entries, err := released.ReadDir("released")
	require.NoError(t, err)
	for _, entry := range entries {
		text, err := released.ReadFile("released/" + entry.Name())
		require.NoError(t, err)
		Write(t, dir, entry.Name(), string(text))
	}
	return dir
}
