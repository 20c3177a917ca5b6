// Dbosecho is a DBOS service. Each POST runs one durable workflow, whose one step posts the body to -next.
package main

import (
	"context"
	"database/sql"
	"flag"
	"log"
	"net/http"
	"strings"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	_ "github.com/dbos-inc/dbos-transact-golang/dbos/driver/sqlite"
	"modernc.org/sqlite"

	"imdp/internal/test/bench/plain"
)

var (
	store = flag.String("store", "", "a PostgreSQL URL or a SQLite path")
	pool  = flag.Int("pool", 8, "connections to SQLite")
	next  = flag.String("next", "", "the `URL` that the step calls")
)

// keyHeader names the next service's workflow, so that a step which is run again starts no second one.
const keyHeader = "Idempotency-Key"

func workflow(ctx dbos.Context, body string) (string, error) {
	id, err := dbos.GetWorkflowID(ctx)
	if err != nil {
		return "", err
	}
	return dbos.RunAsStep(ctx, func(context.Context) (string, error) {
		answer, err := plain.Post(*next, []byte(body), keyHeader, id)
		return string(answer), err
	})
}

func main() {
	flag.Parse()
	ctx, err := launch()
	if err != nil {
		log.Fatal(err)
	}
	plain.Handle("/run", func(r *http.Request, body []byte) ([]byte, error) {
		// With an empty id, DBOS makes one.
		handle, err := dbos.RunWorkflow(ctx, workflow, string(body), dbos.WithWorkflowID(r.Header.Get(keyHeader)))
		if err != nil {
			return nil, err
		}
		answer, err := handle.GetResult()
		return []byte(answer), err
	})
	plain.Serve()
}

func launch() (ctx dbos.Context, err error) {
	config := dbos.Config{AppName: "echo"}
	if strings.HasPrefix(*store, "postgres://") {
		config.DatabaseURL = *store
	} else if config.SQLiteSystemDB, err = openSQLite(); err != nil {
		return nil, err
	}
	if ctx, err = dbos.NewContext(context.Background(), config); err != nil {
		return nil, err
	}
	dbos.RegisterWorkflow(ctx, workflow)
	return ctx, dbos.Launch(ctx)
}

// openSQLite opens the store with the options of DBOS's own pool, and also syncs each commit, which that pool cannot be
// told to do. It uses the same kind of sync as imdp.
func openSQLite() (*sql.DB, error) {
	_, _ = sqlite.Fdatasync(true)
	db, err := sql.Open("sqlite", "file:"+*store+
		"?_txlock=immediate&_pragma=busy_timeout(5000)&_pragma=foreign_keys(ON)"+
		"&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)")
	if err == nil {
		db.SetMaxOpenConns(*pool)
		db.SetMaxIdleConns(*pool)
	}
	return db, err
}
