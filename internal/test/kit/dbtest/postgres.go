package dbtest

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/ports"
)

// workspace is a temporary folder, and the account that runs programs in it. PostgreSQL and PgBouncer refuse to run as
// root, so a test that runs as root uses the account nobody.
type workspace struct {
	dir     string
	account *syscall.Credential
}

func newWorkspace(t testing.TB) workspace {
	// Another account cannot enter the folder of t.TempDir.
	dir, err := os.MkdirTemp("", "imdp-postgres-")
	require.NoError(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	if os.Geteuid() != 0 {
		return workspace{dir: dir}
	}
	nobody, err := user.Lookup("nobody")
	require.NoError(t, err)
	uid, _ := strconv.Atoi(nobody.Uid)
	gid, _ := strconv.Atoi(nobody.Gid)
	require.NoError(t, os.Chown(dir, uid, gid))
	return workspace{dir: dir, account: &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}}
}

func (w workspace) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = w.dir
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: w.account}
	return cmd
}

// findProgram looks for a program where Debian installs it, and then on PATH.
func findProgram(t testing.TB, debianPattern, debianPackage string) string {
	t.Helper()
	if found, _ := filepath.Glob(debianPattern); len(found) > 0 {
		return found[len(found)-1]
	}
	path, err := exec.LookPath(filepath.Base(debianPattern))
	require.NoError(t, err, "on Debian: apt-get install %s", debianPackage)
	return path
}

// Postgres is a server for one test, in a temporary folder and on a loopback port.
type Postgres struct {
	workspace
	bin       string
	port      int
	databases atomic.Int32
}

// StartPostgres starts the installed PostgreSQL, with fsync on, and stops it when the test ends.
func StartPostgres(t testing.TB) *Postgres {
	t.Helper()
	p := newPostgres(t)
	p.run(t, "initdb", "--no-sync", "--auth=trust", "--username=imdp", "--encoding=UTF8", "--locale=C", "--pgdata=data")
	p.Start(t)
	return p
}

func newPostgres(t testing.TB) *Postgres {
	t.Helper()
	control := findProgram(t, "/usr/lib/postgresql/*/bin/pg_ctl", "postgresql")
	p := &Postgres{workspace: newWorkspace(t), bin: filepath.Dir(control), port: ports.Reserve(t, 1)}
	t.Cleanup(func() { _ = p.command(control, "stop", "--pgdata=data", "--mode=immediate").Run() })
	return p
}

func (p *Postgres) run(t testing.TB, program string, args ...string) {
	t.Helper()
	out, err := p.command(filepath.Join(p.bin, program), args...).CombinedOutput()
	log, _ := os.ReadFile(filepath.Join(p.dir, "server.log"))
	require.NoError(t, err, "%s%s", out, log)
}

// Start starts the server again after Crash, and waits until it takes connections.
func (p *Postgres) Start(t testing.TB) {
	t.Helper()
	const options = "-c listen_addresses=127.0.0.1 -c unix_socket_directories= -c max_connections=200 -p "
	p.run(t, "pg_ctl", "start", "--wait", "--pgdata=data", "--log=server.log", "-o", options+strconv.Itoa(p.port))
}

// Crash stops the server without a checkpoint, so that its next start must recover.
func (p *Postgres) Crash(t testing.TB) {
	t.Helper()
	p.run(t, "pg_ctl", "stop", "--wait", "--pgdata=data", "--mode=immediate")
}

// Dir is the server's data folder.
func (p *Postgres) Dir() string { return filepath.Join(p.dir, "data") }

// NewDatabase makes an empty database and returns its URL.
func (p *Postgres) NewDatabase(t testing.TB) string {
	t.Helper()
	name := fmt.Sprintf("store%d", p.databases.Add(1))
	Exec(t, p.url("postgres"), "CREATE DATABASE "+name)
	return p.url(name)
}

func (p *Postgres) url(database string) string {
	return fmt.Sprintf("postgres://imdp@%s/%s?sslmode=disable", ports.Address(p.port), database)
}

// Exec runs SQL scripts on the PostgreSQL database at source, each in its own transaction.
func Exec(t testing.TB, source string, scripts ...string) {
	t.Helper()
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, source)
	require.NoError(t, err)
	defer conn.Close(ctx)
	for _, script := range scripts {
		_, err := conn.Exec(ctx, script)
		require.NoError(t, err)
	}
}

// DatabaseName returns the name in a URL from NewDatabase.
func DatabaseName(t testing.TB, source string) string {
	return strings.TrimPrefix(parseURL(t, source).Path, "/")
}

func parseURL(t testing.TB, source string) *url.URL {
	parsed, err := url.Parse(source)
	require.NoError(t, err)
	return parsed
}

// withAddress returns source with another host and port.
func withAddress(t testing.TB, source, address string) string {
	parsed := parseURL(t, source)
	parsed.Host = address
	return parsed.String()
}
