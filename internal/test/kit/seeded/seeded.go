// Package seeded makes property tests repeatable.
package seeded

import (
	"flag"
	"strconv"

	_ "pgregory.net/rapid" // defines the flags
)

// Checks fixes the seed and the number of cases. Call it from the init function of a test package.
// The flags -rapid.seed and -rapid.checks override it.
func Checks(n int) {
	defaults := map[string]string{"rapid.seed": "13", "rapid.checks": strconv.Itoa(n), "rapid.nofailfile": "true"}
	for name, value := range defaults {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
}
