// Package seeded, once imported, gives property tests a fixed seed. -rapid.seed overrides it.
package seeded

import (
	"flag"

	_ "pgregory.net/rapid" // defines the flags
)

func init() {
	_ = flag.Set("rapid.seed", "13")
	_ = flag.Set("rapid.nofailfile", "true")
}
