package store

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/client/agentapi"
	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

func pagesAreBoundedInBytes(s *suite) {
	const rows = 7
	large := protocol.Errorf(protocol.CodeAgentError, "%s", strings.Repeat("x", MaxPageBytes*2/5))
	for range rows {
		must(s.End(s.create(), protocol.Failed(large), false))
		ref := NewTaskRef("z", protocol.NewID(s.Now()))
		must(s.Admit(&Task{
			Ref: ref, State: agentapi.TaskRefused, Status: protocol.StatusRejected, Failure: large,
			CreatedAt: s.Now(), Deadline: s.Now(),
		}))
	}
	assert.Equal(s.t, []int{2, 2, 2, 1}, pageLengths(s, s.Delegations))
	assert.Equal(s.t, []int{2, 2, 2, 1}, pageLengths(s, s.Tasks))
	for _, d := range must(s.Unrecorded(s.t.Context(), RecordUnallowed, rows)) {
		assert.Empty(s.t, d.Error.Message)
	}
}

func pageLengths[T any](s *suite, list func(context.Context, Filter) ([]T, string, error)) (lengths []int) {
	filter := Filter{Limit: 1000}
	for {
		rows, next, err := list(s.t.Context(), filter)
		require.NoError(s.t, err)
		lengths = append(lengths, len(rows))
		if next == "" {
			return lengths
		}
		filter.Before = must(strconv.ParseInt(next, 10, 64))
	}
}

func largeResultsAreReadOnlyOnRequest(s *suite) {
	d := s.create()
	must(s.End(d, success, false))
	size := must(s.DelegationBrief(s.t.Context(), d.ID)).Size
	assert.Nil(s.t, must(s.Delegation(s.t.Context(), d.ID, size-1)))
	assert.NotNil(s.t, must(s.Delegation(s.t.Context(), d.ID, size)))
}

// contract returns a capability whose document is different for each n, and has about the given size.
func contract(n, size int) *manifest.Capability {
	return must(manifest.ParseContract(fmt.Appendf(nil, `{"capability_id": "x%d",
		"input_context_types": [], "output_context_type": {"context_type": "out", "schema_version": "1",
		"schema": {"description": "%s"}}}`, n, strings.Repeat("x", size))))
}

func (s *suite) storedContracts() []string {
	return must(sqldb.Select(s.db.Read(s.t.Context()), sqldb.Column[string], `SELECT digest FROM contracts`))
}

func (s *suite) purge(retention time.Duration) {
	require.NoError(s.t, s.Purge(s.t.Context(), s.Now().Add(-retention), func(Abandoned) {}))
}

func contractsAreBoundedInMemory(s *suite) {
	first := must(s.KeepContract(contract(0, 10)))
	s.contracts.maxBytes = 3 * contract(1, 1000).Memory()
	for n := range 6 {
		must(s.KeepContract(contract(n+1, 1000)))
	}
	assert.Equal(s.t, 3, s.contracts.entries.Len())
	assert.Equal(s.t, "x0", must(s.Contract(s.t.Context(), first)).ID)
}

// keepSpares stores enough newer contracts that no older one is kept as a spare.
func (s *suite) keepSpares() {
	for n := range spareContracts {
		must(s.KeepContract(contract(n+1, 0)))
	}
}

func openWorkKeepsItsContract(s *suite) {
	d := s.pending()
	d.Terms.Contract = must(s.KeepContract(contract(0, 0)))
	require.NoError(s.t, s.Create(d, Admission{}))
	task := &Task{Ref: NewTaskRef("z", "t"), State: agentapi.TaskQueued, CreatedAt: s.Now(), Deadline: s.Now()}
	task.Terms.Contract = must(s.KeepContract(contract(0, 1)))
	must(s.Admit(task))
	must(s.KeepContract(contract(0, 2)))
	must(s.db.Exec(`UPDATE contracts SET used_until = 1`))
	s.keepSpares()
	s.purge(time.Hour)
	assert.Len(s.t, s.storedContracts(), spareContracts+2)

	must(s.End(d, success, false))
	s.endTask(task, WhileOpen(task))
	s.purge(time.Hour)
	assert.Len(s.t, s.storedContracts(), spareContracts, "ended rows do not keep theirs")
	s.contracts.entries.Purge()
	_, err := s.Contract(s.t.Context(), d.Terms.Contract)
	assert.ErrorIs(s.t, err, ErrContractDeleted)
}

func TestUnusedContractsAreDeleted(t *testing.T) {
	const unused = contractLease + contractGrace + time.Second
	for name, test := range map[string]func(*suite){
		"and stored again by a replica that has them in memory": func(s *suite) {
			digest := must(s.KeepContract(contract(0, 0)))
			time.Sleep(time.Second)
			s.keepSpares()
			s.purge(time.Hour)
			assert.Contains(s.t, s.storedContracts(), digest, "a new row may still name it")
			time.Sleep(unused)
			s.purge(time.Hour)
			assert.NotContains(s.t, s.storedContracts(), digest)
			must(s.KeepContract(contract(0, 0)))
			assert.Contains(s.t, s.storedContracts(), digest)
		},
		"but not while an older version is running": func(s *suite) {
			must(s.db.Exec(`INSERT INTO replicas (epoch, expires_at) VALUES (1, 0)`))
			must(s.db.Exec(`INSERT INTO contracts (digest, document) VALUES ('old', '')`))
			s.keepSpares()
			s.purge(time.Hour)
			assert.Contains(s.t, s.storedContracts(), "old")
			must(s.db.Exec(`DELETE FROM replicas WHERE epoch = 1`))
			s.purge(time.Hour)
			assert.NotContains(s.t, s.storedContracts(), "old")
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &suite{t: t, source: filepath.Join(t.TempDir(), "store.db")}
				s.open()
				defer s.Close()
				test(s)
			})
		})
	}
}
