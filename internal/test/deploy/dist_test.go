//go:build integration

package deploy

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
)

func TestArchiveRunsTheDemoOutsideTheCheckout(t *testing.T) {
	dist := filepath.Join(t.TempDir(), "with space")
	elsewhere := t.TempDir()
	output(t, command("make", "dist", "VERSION=v9.8.7", "DIST="+dist, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH))
	name := "imdp_v9.8.7_" + runtime.GOOS + "_" + runtime.GOARCH
	archive := filepath.Join(dist, name+".tar.gz")
	content, err := os.ReadFile(archive)
	require.NoError(t, err)
	checksums := filetest.Read(t, filepath.Join(dist, "SHA256SUMS"))
	assert.Equal(t, protocol.Raw(content).SHA256()+"  "+name+".tar.gz\n", checksums)

	output(t, command("tar", "-xzf", archive, "-C", elsewhere))
	imdp := func(arg string) string {
		cmd := command(filepath.Join(elsewhere, name, "imdp"), arg)
		cmd.Dir = elsewhere
		cmd.Env = []string{}
		return output(t, cmd)
	}
	assert.Contains(t, imdp("version"), "imdp v9.8.7 ")
	assert.Contains(t, imdp("demo"), "Converted 47 policies")
	assert.FileExists(t, filepath.Join(elsewhere, name, "docs", "guides", "deployment.md"))
	assert.FileExists(t, filepath.Join(elsewhere, name, "api", "schemas", "sidecar.json"))
	assert.NoFileExists(t, filepath.Join(elsewhere, name, "api", "api.go"))
}
