package dbtest

import (
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/ports"
)

// StartStandby starts a streaming replica of p.
func (p *Postgres) StartStandby(t testing.TB) *Postgres {
	t.Helper()
	standby := newPostgres(t)
	standby.run(t, "pg_basebackup", "--dbname="+p.url("postgres"), "--pgdata=data",
		"--write-recovery-conf", "--checkpoint=fast", "--no-sync")
	standby.Start(t)
	return standby
}

// Promote turns a standby into a primary.
func (p *Postgres) Promote(t testing.TB) {
	t.Helper()
	p.run(t, "pg_ctl", "promote", "--wait", "--pgdata=data")
}

// FailOver stops p, promotes a standby that has all its commits, and starts p again as a standby of that one.
// It returns the new primary.
func (p *Postgres) FailOver(t testing.TB) *Postgres {
	t.Helper()
	standby := p.StartStandby(t)
	// This commit returns only once the standby is streaming. A clean stop then sends it all that remains.
	Exec(t, p.url("postgres"), `ALTER SYSTEM SET synchronous_standby_names = '*'`, `SELECT pg_reload_conf()`)
	Exec(t, p.url("postgres"), `CREATE TABLE replicated ()`)
	Exec(t, p.url("postgres"), `ALTER SYSTEM SET primary_conninfo = '`+standby.url("postgres")+`'`)
	p.run(t, "pg_ctl", "stop", "--wait", "--pgdata=data", "--mode=fast")
	standby.Promote(t)

	signal := filepath.Join(p.Dir(), "standby.signal")
	require.NoError(t, os.WriteFile(signal, nil, 0o600))
	if p.account != nil {
		require.NoError(t, os.Chown(signal, int(p.account.Uid), int(p.account.Gid)))
	}
	p.Start(t)
	return standby
}

// Alias is a loopback address that behaves like a DNS name: when it moves to another server, connections that are
// already open stay where they are.
type Alias struct {
	t           testing.TB
	listener    net.Listener
	server      atomic.Pointer[Postgres]
	connections atomic.Int64
	// paused is locked while no bytes pass.
	paused sync.RWMutex
}

// NewAlias forwards connections to server until the test ends.
func NewAlias(t testing.TB, server *Postgres) *Alias {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	a := &Alias{t: t, listener: listener}
	a.MoveTo(server)
	var forwarders sync.WaitGroup
	forwarders.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			a.connections.Add(1)
			forwarders.Go(func() { a.forward(client) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		forwarders.Wait()
	})
	return a
}

func (a *Alias) forward(client net.Conn) {
	defer client.Close()
	server, err := net.Dial("tcp", ports.Address(a.server.Load().port))
	if err != nil {
		return
	}
	defer server.Close()
	ctx, hangUp := context.WithCancel(a.t.Context())
	defer hangUp()
	relay := func(to, from net.Conn) {
		_, _ = io.Copy(pausable{to, &a.paused}, from)
		hangUp()
	}
	go relay(server, client)
	go relay(client, server)
	<-ctx.Done()
}

type pausable struct {
	io.Writer
	paused *sync.RWMutex
}

func (p pausable) Write(data []byte) (int, error) {
	p.paused.RLock()
	defer p.paused.RUnlock()
	return p.Writer.Write(data)
}

// Pause holds back all bytes until resume is called. The connections stay open.
func (a *Alias) Pause() (resume func()) {
	a.paused.Lock()
	return a.paused.Unlock
}

// MoveTo sends new connections to server.
func (a *Alias) MoveTo(server *Postgres) { a.server.Store(server) }

// Connections counts the connections that have been made so far.
func (a *Alias) Connections() int64 { return a.connections.Load() }

// URL returns the URL that reaches the database of source through the alias.
func (a *Alias) URL(source string) string {
	return withAddress(a.t, source, a.listener.Addr().String())
}
