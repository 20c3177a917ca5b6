// Package nginxtest runs the installed nginx as a reverse proxy on loopback, for integration tests.
package nginxtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/ports"
)

// configFormat runs nginx as one foreground process that writes only to its own folder.
const configFormat = `
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
  access_log off;
  client_body_temp_path body;
  proxy_temp_path proxy;
  fastcgi_temp_path fastcgi;
  uwsgi_temp_path uwsgi;
  scgi_temp_path scgi;
  server {
    listen %s;
    location / {
      proxy_pass %s;
      %s
    }
  }
}
`

// Start puts nginx in front of target, such as "http://127.0.0.1:1234", and returns its URL. It has nginx's
// defaults except for the given directives, such as "proxy_read_timeout 1s;". It stops when the test ends.
func Start(t testing.TB, target, directives string) string {
	t.Helper()
	dir := t.TempDir()
	port := ports.Reserve(t, 1)
	address := ports.Address(port)
	configFile := filepath.Join(dir, "nginx.conf")
	logFile := filepath.Join(dir, "error.log")
	require.NoError(t, os.WriteFile(configFile, fmt.Appendf(nil, configFormat, address, target, directives), 0o600))

	program, err := exec.LookPath("nginx")
	if err != nil {
		// Debian installs it outside the PATH of ordinary users.
		program = "/usr/sbin/nginx"
	}
	nginx := exec.Command(program, "-p", dir, "-c", configFile, "-e", logFile)
	require.NoError(t, nginx.Start(), "this test needs nginx")
	t.Cleanup(func() {
		_ = nginx.Process.Kill()
		_ = nginx.Wait()
		if t.Failed() {
			log, _ := os.ReadFile(logFile)
			t.Logf("the log of nginx:\n%s", log)
		}
	})
	ports.AwaitListener(t, port)
	return "http://" + address
}
