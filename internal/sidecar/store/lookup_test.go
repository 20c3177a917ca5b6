package store

import (
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/dbtest"
)

func TestReadsThatShareAQuery(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		s := &suite{t: t, source: newStore()}
		s.open()
		defer s.Close()
		sound, damaged := s.startTask(), s.startTask()
		must(s.db.Exec(`UPDATE tasks SET terms = ? WHERE ref = ?`, []byte("{"), string(damaged.Ref)))

		reads := []*rowRead[Task]{
			{ref: string(damaged.Ref)}, {ref: "missing"}, {ref: string(sound.Ref)}, {ref: string(sound.Ref)},
			{ref: "missing too"},
		}
		s.tasks.query(t.Context(), reads)
		assert.ErrorContains(t, reads[0].err, "damaged")
		assert.Equal(t, &rowRead[Task]{ref: "missing"}, reads[1])
		require.NoError(t, reads[2].err)
		assert.Equal(t, sound.Ref, reads[2].row.Ref)
		assert.Equal(t, reads[2].row, reads[3].row)
		s.tasks.query(t.Context(), reads[1:])
		assert.Nil(t, reads[1].row)
		assert.NotSame(t, reads[2].row, reads[3].row)

		var readers sync.WaitGroup
		for range 300 {
			readers.Go(func() {
				started := s.startTask()
				read, err := s.Task(t.Context(), started.Ref)
				if assert.NoError(t, err) && assert.NotNil(t, read, "a read sees what was committed before it") {
					assert.Equal(t, started.Ref, read.Ref)
				}
			})
		}
		readers.Wait()
	})
}

func TestAPanicFailsOnlyTheReadOfItsRow(t *testing.T) {
	s := &suite{t: t, source: filepath.Join(t.TempDir(), "store.db")}
	s.open()
	defer s.Close()
	damaged, unlucky := s.startTask(), s.startTask()
	must(s.db.Exec(`UPDATE tasks SET terms = ? WHERE ref = ?`, []byte("{"), string(damaged.Ref)))
	s.tasks.refOf = func(*Task) string { panic("a bug") }

	reads := []*rowRead[Task]{{ref: string(damaged.Ref)}, {ref: string(unlucky.Ref)}, {ref: "missing"}}
	s.tasks.query(t.Context(), reads)
	assert.ErrorContains(t, reads[0].err, "damaged")
	assert.ErrorContains(t, reads[1].err, "a bug")
	assert.NoError(t, reads[2].err)
}
