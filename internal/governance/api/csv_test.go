package api

import (
	"bytes"
	"encoding/csv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/governance/ledger"
)

func TestNamesStayTextInASpreadsheet(t *testing.T) {
	cell := func(by ledger.Dimension, key string) string {
		var out bytes.Buffer
		WriteCSV(&out, &ledger.Usage{By: by, Groups: []ledger.Group{{Key: key, Counts: ledger.Counts{USD: 1_500_001}}}})
		rows, err := csv.NewReader(&out).ReadAll()
		require.NoError(t, err)
		require.Len(t, rows, 2)
		assert.Equal(t, []string{string(by), "usd", "1.500001"}, []string{rows[0][0], rows[0][1], rows[1][1]})
		return rows[1][0]
	}
	for _, name := range []string{"", "u-1042", `a "b", c`, "a;=1+1", "élan", "march", "marketing-1", "mar-x1"} {
		assert.Equal(t, name, cell(ledger.ByUser, name))
	}
	for _, name := range []string{
		"=1+1", "+1", "-1", "@SUM(A1)", " =1", "＝1", "'x", "007", "1e5", "2027-01-31", "TRUE", "Mar-1", "sept2",
	} {
		assert.Equal(t, "'"+name, cell(ledger.ByUser, name))
	}
	assert.Equal(t, "2027-01-31", cell(ledger.ByDay, "2027-01-31"))
	assert.Equal(t, `"a;=1+1"`, textCell("a;=1+1"))
}
