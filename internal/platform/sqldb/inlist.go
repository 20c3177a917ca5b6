package sqldb

import (
	"math/bits"
	"strings"
)

// MaxInList is the most values in one IN list.
const MaxInList = 256

// InList returns an IN clause, and its arguments, for 1 to MaxInList values. The list is padded with NULLs to a power
// of two, so that only a few different statements are prepared.
func InList(values []any) (clause string, args []any) {
	args = make([]any, 1<<bits.Len(uint(len(values)-1)))
	copy(args, values)
	return ` IN (` + strings.Repeat("?, ", len(args)-1) + `?)`, args
}
