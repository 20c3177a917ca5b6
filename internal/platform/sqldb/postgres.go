package sqldb

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"imdp/internal/platform/async"
)

const (
	// callTimeout and checkTimeout bound the wait for a server that has gone without closing its connections.
	callTimeout  = 30 * time.Second
	checkTimeout = 5 * time.Second

	deadlockDetected = "40P01"
)

var (
	errReadOnly   = errors.New("PostgreSQL has become a standby or read-only")
	errLostServer = errors.New("PostgreSQL has stopped answering or taking writes")
)

// postgres is the engine for PostgreSQL.
type postgres struct {
	pool           *pgxpool.Pool
	connectTimeout time.Duration
	clock          serverClock
	// calls is the parent of every call's context. It is cancelled and replaced when the server is lost.
	calls atomic.Pointer[callScope]
	// numbered caches the results of numberParameters.
	numbered sync.Map
}

type callScope struct {
	ctx    context.Context
	cancel context.CancelFunc
}

func newCallScope() *callScope {
	ctx, cancel := context.WithCancel(context.Background())
	return &callScope{ctx, cancel}
}

// callContext limits one call, which may have to open a connection first.
func (p *postgres) callContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(p.calls.Load().ctx, max(callTimeout, p.connectTimeout+checkTimeout))
}

// numberParameters replaces each ? with $1, $2 and so on. No query has a ? anywhere else.
func (p *postgres) numberParameters(query string) string {
	if numbered, ok := p.numbered.Load(query); ok {
		return numbered.(string)
	}
	parts := strings.Split(query, "?")
	for i := 1; i < len(parts); i++ {
		parts[i] = "$" + strconv.Itoa(i) + parts[i]
	}
	numbered := strings.Join(parts, "")
	p.numbered.Store(query, numbered)
	return numbered
}

func (p *postgres) query(each func(Row) error, query string, args []any) error {
	ctx, cancel := p.callContext()
	defer cancel()
	rows, err := p.pool.Query(ctx, p.numberParameters(query), args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	return eachRow(rows, each)
}

// commit sends the statements as one pipeline, which PostgreSQL runs as one transaction.
func (p *postgres) commit(writes []*write) error {
	ctx, cancel := p.callContext()
	defer cancel()
	var batch pgx.Batch
	for _, w := range writes {
		batch.Queue(p.numberParameters(w.query), w.args...).Exec(countInto(&w.changed))
	}
	return markRolledBack(p.pool.SendBatch(ctx, &batch).Close())
}

func countInto(changed *int64) func(pgconn.CommandTag) error {
	return func(tag pgconn.CommandTag) error {
		*changed = tag.RowsAffected()
		return nil
	}
}

// markRolledBack marks panics and the server's own refusals. After a lost connection the outcome is unknown.
func markRolledBack(err error) error {
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	panicked := async.IsPanic(err)
	if panicked || refused && refusal.SeverityUnlocalized == "ERROR" {
		return rolledBackError{err}
	}
	return err
}

// transact runs fn in a transaction on a connection of its own, and runs it again after a deadlock.
func (p *postgres) transact(fn func(Tx) error) error {
	ctx, cancel := p.callContext()
	defer cancel()
	for {
		err := p.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
			tx := &postgresTx{ctx: ctx, db: p, conn: conn}
			tx.Queue("BEGIN")
			err := async.Protect(func() error { return fn(tx) })
			if err == nil {
				_, err = tx.Exec("COMMIT")
			}
			if err != nil {
				// If this fails too, the pool discards the connection.
				_, _ = conn.Exec(ctx, "ROLLBACK")
			}
			return err
		})
		refusal, refused := errors.AsType[*pgconn.PgError](err)
		if !refused || refusal.Code != deadlockDetected {
			return markRolledBack(err)
		}
	}
}

// check tests that the server answers and takes writes, and adjusts the clock. If it does not, all connections are
// replaced, because new ones may reach another server. If it is silent or read-only, the calls in flight are ended too.
func (p *postgres) check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, max(checkTimeout, p.connectTimeout))
	defer cancel()
	acquiredBefore := p.pool.Stat().AcquireCount()
	err := p.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		var reading time.Time
		var readOnly bool
		sent := time.Now()
		row := conn.QueryRow(ctx, `SELECT clock_timestamp(), current_setting('transaction_read_only')::boolean`)
		if err := row.Scan(&reading, &readOnly); err != nil {
			return err
		}
		if readOnly {
			return errReadOnly
		}
		p.clock.adjust(reading, sent, time.Now())
		return nil
	})
	if err == nil {
		return nil
	}
	// The check also times out if it queues behind many calls that do get answers.
	pool := p.pool.Stat()
	onlyBusy := pool.AcquiredConns() == pool.MaxConns() && pool.AcquireCount() > acquiredBefore+int64(pool.MaxConns())
	p.pool.Reset()
	if errors.Is(err, errReadOnly) || errors.Is(err, context.DeadlineExceeded) && !onlyBusy {
		p.calls.Swap(newCallScope()).cancel()
	}
	return err
}

func (p *postgres) close() { p.pool.Close() }

// postgresTx collects statements, and sends them together when one of them needs an answer.
type postgresTx struct {
	ctx    context.Context
	db     *postgres
	conn   *pgxpool.Conn
	queued pgx.Batch
	err    error
}

func (tx *postgresTx) Queue(query string, args ...any) { tx.add(query, args) }

func (tx *postgresTx) Exec(query string, args ...any) (changed int64, err error) {
	tx.add(query, args).Exec(countInto(&changed))
	err = tx.flush()
	return changed, err
}

func (tx *postgresTx) Query(each func(Row) error, query string, args ...any) error {
	tx.add(query, args).Query(func(rows pgx.Rows) error { return eachRow(rows, each) })
	return tx.flush()
}

func (tx *postgresTx) add(query string, args []any) *pgx.QueuedQuery {
	return tx.queued.Queue(tx.db.numberParameters(query), args...)
}

func (tx *postgresTx) flush() error {
	if tx.err == nil {
		tx.err = tx.conn.SendBatch(tx.ctx, &tx.queued).Close()
	}
	tx.queued = pgx.Batch{}
	return tx.err
}
