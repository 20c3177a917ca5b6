// Package seeded makes property tests repeatable.
package seeded

import (
	"flag"
	"strconv"

	_ "pgregory.net/rapid" // defines the flags
)

// Checks, called from a test package's init, fixes the seed and the number of cases. -rapid.seed and -rapid.checks override it.
func Checks(n int) {
	for name, value := range map[string]string{"rapid.seed": "13", "rapid.checks": strconv.Itoa(n), "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}
