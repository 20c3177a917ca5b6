package api

import (
	"fmt"
	"io"
	"strings"
	"time"
	"unicode"

	"imdp/internal/governance/ledger"
)

const csvColumns = "usd,reserved_usd,tokens,metered_tokens,reported_tokens,assumed_tokens,reserved_tokens," +
	"delegations,allowed,denied,success,partial,failed,timeout,rejected,expired,questions,verified,verified_tokens"

// WriteCSV writes a heading, and a row for each group. There is no row for the total, so a column can be
// summed.
func WriteCSV(w io.Writer, usage *ledger.Usage) {
	fmt.Fprint(w, usage.By, ",", csvColumns, "\n")
	for _, g := range usage.Groups {
		key := g.Key
		if !usage.By.IsTime() {
			key = textCell(key)
		}
		fmt.Fprint(w, key, ",", g.USD.Decimal(), ",", g.ReservedUSD.Decimal())
		for _, n := range []int64{
			g.Tokens(), g.Metered, g.Reported, g.Assumed, g.Reserved, g.Delegations, g.Allowed, g.Denied,
			g.Success, g.Partial, g.Failed, g.Timeout, g.Rejected, g.Expired, g.Questions, g.Verified, g.VerifiedTokens,
		} {
			fmt.Fprint(w, ",", n)
		}
		fmt.Fprint(w, "\n")
	}
}

// textCell writes a name so that a spreadsheet keeps it as text. Unlike encoding/csv it always quotes, because some
// spreadsheets split a line at semicolons, and would find a formula after one.
func textCell(name string) string {
	if isConverted(name) {
		name = "'" + name
	}
	return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
}

// isConverted reports whether a spreadsheet might read a name as a formula, a number, a date or a truth value.
func isConverted(name string) bool {
	name = strings.ToLower(name)
	rest := strings.TrimLeftFunc(name, unicode.IsLetter)
	word := strings.TrimSuffix(name, rest)
	if word == "" || rest == "" {
		return rest != "" || word == "true" || word == "false"
	}
	for month := time.January; month <= time.December; month++ {
		if len(word) >= 3 && strings.HasPrefix(strings.ToLower(month.String()), word) {
			return strings.Trim(rest, "0123456789 -/.,") == ""
		}
	}
	return false
}
