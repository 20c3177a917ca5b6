package bench

import (
	"database/sql"
	"database/sql/driver"
	"encoding/hex"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"modernc.org/sqlite"

	"imdp/internal/client/localclient"
	"imdp/internal/governance/audit"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/meshtest"
)

// seeds is the number of real delegations that are copied to fill a store. Their audit entries fit on one page.
const seeds = 250

// copyID returns the SQL that makes the id of copy k from the id in a column. The new id has the length of a real one,
// and sorts before all future ids. New rows therefore go into the indexes where they would in a real store.
func copyID(column string) string { return "printf('del-%05d%s', k, substr(" + column + ", 10))" }

// fill makes real delegations and stops the mesh. It then copies them in the stores of the given nodes, until each
// store holds at least stored delegations. It returns how many each holds.
func (m *mesh) fill(stored int, nodes ...*meshtest.Node) int {
	measure(m.t, m.system, counted(busyClients, seeds))
	log, err := localclient.Get[audit.Page[audit.Entry]](m.t.Context(), m.files.Governance.Client,
		"/v1/audit?limit=1000")
	require.NoError(m.t, err)
	require.Zero(m.t, log.Next)
	for _, n := range m.nodes {
		n.Signal(syscall.SIGTERM)
		require.Zero(m.t, n.Wait())
	}
	copies, chain := (stored-1)/seeds, newChain(log)
	var stores errgroup.Group
	for _, n := range nodes {
		stores.Go(func() error {
			f := &filler{copies: copies}
			return f.fill(n, chain)
		})
	}
	require.NoError(m.t, stores.Wait())
	return seeds * (copies + 1)
}

// filler multiplies the rows of one SQLite store. It asks the store for its columns, so that a new column
// needs no change here.
type filler struct {
	db     *sql.DB
	copies int
	// err is the first failure, after which nothing more is done.
	err error
}

func (f *filler) fill(n *meshtest.Node, chain *chain) (err error) {
	f.db, err = sql.Open("sqlite", "file:"+n.Store+"?_pragma=journal_mode(OFF)&_pragma=synchronous(OFF)")
	if err != nil {
		return err
	}
	defer f.db.Close()
	f.db.SetMaxOpenConns(1)
	if n.ID == protocol.GovernanceID {
		stride := chain.head.Seq
		id := copyID("delegation_id")
		hash := chain.function + "(seq, " + id + ")"
		f.multiply("audit", map[string]string{"delegation_id": id, "hash": hash}, stride)
		f.multiply("delegations",
			map[string]string{"chain_key": "CAST(" + copyID("CAST(chain_key AS TEXT)") + " AS BLOB)"}, stride)
		f.multiply("facts", map[string]string{}, stride)
		f.exec(`UPDATE audit_head SET seq = ?, hash = ?`, chain.head.Seq, chain.head.Hash)
		f.exec(`UPDATE usage SET last_seq = ?1, delegations = delegations * ?2, allowed = allowed * ?2,
			success = success * ?2, reported = reported * ?2`, chain.head.Seq, f.copies+1)
	} else {
		for _, table := range []string{"delegations", "tasks"} {
			f.multiply(table, map[string]string{"ref": copyID("ref")}, 0)
		}
	}
	f.exec(`PRAGMA journal_mode = WAL`)
	if f.err != nil {
		return fmt.Errorf("filling the store of %s: %w", n.ID, f.err)
	}
	// Otherwise the kernel would write the file out during the measurement.
	file, err := os.Open(n.Store)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}

func (f *filler) exec(query string, args ...any) {
	if f.err == nil {
		_, f.err = f.db.Exec(query, args...)
	}
}

// multiply appends copies of a table's rows, with some columns changed. From one copy to the next, seq rises by
// stride, or by the table's highest seq if that is greater.
func (f *filler) multiply(table string, changed map[string]string, stride int64) {
	var names string
	if f.err == nil {
		query := `SELECT group_concat(name), max(?, (SELECT coalesce(max(seq), 0) FROM ` + table + `))
			FROM pragma_table_info(?)`
		f.err = f.db.QueryRow(query, stride, table).Scan(&names, &stride)
	}
	changed["seq"] = fmt.Sprintf("seq + k * %d", stride)
	values := strings.Split(names, ",")
	for i, name := range values {
		if expression, ok := changed[name]; ok {
			values[i] = expression
		}
	}
	// If the INSERT read from the table that it writes to, SQLite would first buffer the whole result.
	f.exec(`CREATE TEMP TABLE seed AS SELECT * FROM ` + table + ` ORDER BY seq`)
	f.exec(`WITH RECURSIVE copies(k) AS (SELECT 1 UNION ALL SELECT k + 1 FROM copies WHERE k < ?1)
		INSERT INTO `+table+` (`+names+`)
		SELECT `+strings.Join(values, ", ")+` FROM copies CROSS JOIN seed WHERE k <= ?1`, f.copies)
	f.exec(`DROP TABLE seed`)
}

var chains atomic.Int32

// chain continues an audit log with copies of its entries, so that it still verifies.
type chain struct {
	entries []audit.Entry
	head    audit.Head
	// function is the name by which SQL calls seal, on connections that are opened after newChain.
	function string
}

func newChain(log *audit.Page[audit.Entry]) *chain {
	c := &chain{log.Entries, log.Head, fmt.Sprint("seal", chains.Add(1))}
	sqlite.MustRegisterScalarFunction(c.function, 2, c.seal)
	return c
}

// seal takes the seq of a real entry and the copy's delegation id, and returns the copy's hash.
func (c *chain) seal(_ *sqlite.FunctionContext, args []driver.Value) (driver.Value, error) {
	entry := c.entries[args[0].(int64)-1]
	entry.DelegationID = protocol.ID(args[1].(string))
	c.head.Append(&entry)
	return hex.DecodeString(entry.Hash)
}
