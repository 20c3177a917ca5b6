package store

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

func TestALargeContextIsWrittenOnce(t *testing.T) {
	s := &suite{t: t, source: filepath.Join(t.TempDir(), "store.db")}
	s.open()
	defer func() { s.Close() }()
	large := protocol.Raw(`{"in":"` + strings.Repeat("x", 1<<20) + `"}`)
	create := func() *Delegation {
		d := s.pending()
		d.Context = large
		require.NoError(t, s.Create(d, Admission{}))
		return d
	}
	kept := func() []string {
		return must(sqldb.Select(s.db.Read(t.Context()), sqldb.Column[string], `SELECT ref FROM large_contexts`))
	}
	purge := func() { require.NoError(t, s.Purge(t.Context(), s.Now().Add(-time.Hour), nil)) }

	d := create()
	claimed := must(s.Requests.Claim(d.Delegate, 1, s.Now().Add(time.Minute)))
	assert.Equal(t, []sqldb.Item{{Ref: string(d.ID), Size: int64(len(large))}}, claimed)
	logSize := func() int64 { return must(os.Stat(s.source + "-wal")).Size() }
	before := logSize()
	require.True(t, must(s.Allowed(d.ID)))
	assert.Equal(t, large, must(s.DelegationToSend(t.Context(), d.ID)).Context)
	require.True(t, must(s.Report(d.ID, &protocol.Report{Sequence: 1, Message: "half way"})))
	assert.Less(t, logSize()-before, int64(len(large)/8))

	must(s.End(d, protocol.Outcome{Status: protocol.StatusSuccess}, false))
	s.create()
	assert.Empty(t, kept(), "it goes with the next commit")

	asking, orphan := create(), create()
	s.Close()
	s.open()
	must(s.End(orphan, protocol.Outcome{Status: protocol.StatusSuccess}, false))
	must(s.End(asking, protocol.Outcome{Status: protocol.StatusFailed, Question: &protocol.Question{}}, false))
	purge()
	assert.Equal(t, []string{string(asking.ID)}, kept())
	assert.Equal(t, large, must(s.QuestionContext(t.Context(), asking.ID)))

	require.True(t, must(s.CancelQuestion(asking.ID)))
	assert.Nil(t, must(s.QuestionContext(t.Context(), asking.ID)))
	purge()
	assert.Empty(t, kept())
}
