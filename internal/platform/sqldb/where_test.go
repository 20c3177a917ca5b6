package sqldb

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/dbtest"
)

func TestWhereFiltersRows(t *testing.T) {
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		db := open(t, newStore(), version2)
		defer db.Close()
		const note = `' OR ?`
		_, err := db.Exec(`INSERT INTO items (n, note) VALUES (1, ?), (2, ?), (3, 'other'), (4, 'other')`, note, note)
		require.NoError(t, err)

		var where Where
		firstThree := func() []int64 {
			query := `SELECT n FROM items` + where.SQL() + `ORDER BY n LIMIT ?`
			found, err := Select(db.Read(t.Context()), Column[int64], query, where.Args(3)...)
			require.NoError(t, err)
			return found
		}
		where.Equal("note", "")
		assert.Equal(t, []int64{1, 2, 3}, firstThree())
		where.And("n > ?", 1)
		assert.Equal(t, []int64{2, 3, 4}, firstThree())
		where.Equal("note", note)
		assert.Equal(t, []int64{2}, firstThree())
	})
}
