package dbtest

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/ports"
)

const pgBouncerConfig = `[databases]
* = host=127.0.0.1 port=%s user=imdp

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
%s
`

// StartPgBouncer runs the installed PgBouncer in front of the database at source until the test ends, and returns the
// URL to use. The settings are more lines for its config, such as "pool_mode = session".
func StartPgBouncer(t testing.TB, source, settings string) string {
	t.Helper()
	w := newWorkspace(t)
	port := ports.Reserve(t, 1)
	config := fmt.Sprintf(pgBouncerConfig, parseURL(t, source).Port(), port, settings)
	// PgBouncer may run under another account, and the file holds no secret.
	require.NoError(t, os.WriteFile(filepath.Join(w.dir, "pgbouncer.ini"), []byte(config), 0o644))

	var log bytes.Buffer
	cmd := w.command(findProgram(t, "/usr/sbin/pgbouncer", "pgbouncer"), "pgbouncer.ini")
	cmd.Stderr = &log
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("the log of PgBouncer:\n%s", &log)
		}
	})
	ports.AwaitListener(t, port)
	return withAddress(t, source, ports.Address(port))
}
