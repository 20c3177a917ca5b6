package dbtest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/ports"
)

// Postgres is a server of a test's own, in a temporary folder, on a loopback port.
type Postgres struct {
	bin, dir  string
	port      int
	account   *syscall.Credential
	databases atomic.Int32
}

// StartPostgres starts the installed PostgreSQL, with fsync on, and stops it when the test ends.
func StartPostgres(t testing.TB) *Postgres {
	t.Helper()
	found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/pg_ctl")
	if onPath, err := exec.LookPath("pg_ctl"); err == nil {
		found = append(found, onPath)
	}
	require.NotEmpty(t, found, "this test needs PostgreSQL's server programs (Debian: apt-get install postgresql)")
	// The folder of t.TempDir is closed to the account that the server runs as.
	dir, err := os.MkdirTemp("", "imdp-postgres-")
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	p := &Postgres{bin: filepath.Dir(found[len(found)-1]), dir: dir}
	if os.Geteuid() == 0 { // PostgreSQL refuses to run as root.
		nobody, err := user.Lookup("nobody")
		require.NoError(t, err)
		uid, _ := strconv.Atoi(nobody.Uid)
		gid, _ := strconv.Atoi(nobody.Gid)
		require.NoError(t, os.Chown(dir, uid, gid))
		p.account = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	p.port = ports.Reserve(t, 1)

	out, err := p.run(
		"initdb",
		"--no-sync",
		"--auth=trust",
		"--username=imdp",
		"--encoding=UTF8",
		"--locale=C",
		"--pgdata=data",
	)
	require.NoError(t, err, "%s", out)
	p.Start(t)
	t.Cleanup(func() { _, _ = p.run("pg_ctl", "stop", "--pgdata=data", "--mode=immediate") })
	return p
}

func (p *Postgres) run(program string, args ...string) ([]byte, error) {
	cmd := exec.Command(filepath.Join(p.bin, program), args...)
	cmd.Dir, cmd.SysProcAttr = p.dir, &syscall.SysProcAttr{Credential: p.account}
	return cmd.CombinedOutput()
}

// Start starts the server again after Crash, and waits until it takes connections.
func (p *Postgres) Start(t testing.TB) {
	t.Helper()
	options := fmt.Sprintf(
		"-p %d -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c max_connections=200",
		p.port,
	)
	out, err := p.run("pg_ctl", "start", "--wait", "--pgdata=data", "--log=server.log", "-o", options)
	log, _ := os.ReadFile(filepath.Join(p.dir, "server.log"))
	require.NoError(t, err, "%s%s", out, log)
}

// Crash stops the server without a checkpoint, so that its next start must recover.
func (p *Postgres) Crash(t testing.TB) {
	t.Helper()
	out, err := p.run("pg_ctl", "stop", "--wait", "--pgdata=data", "--mode=immediate")
	require.NoError(t, err, "%s", out)
}

// Dir is the server's data folder.
func (p *Postgres) Dir() string { return filepath.Join(p.dir, "data") }

// NewDatabase makes an empty database and returns its URL.
func (p *Postgres) NewDatabase(t testing.TB) string {
	t.Helper()
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, p.url("postgres"))
	require.NoError(t, err)
	defer conn.Close(ctx)
	name := fmt.Sprintf("store%d", p.databases.Add(1))
	_, err = conn.Exec(ctx, "CREATE DATABASE "+name)
	require.NoError(t, err)
	return p.url(name)
}

func (p *Postgres) url(database string) string {
	return fmt.Sprintf("postgres://imdp@127.0.0.1:%d/%s?sslmode=disable", p.port, database)
}
