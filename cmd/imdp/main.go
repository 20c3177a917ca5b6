// Command imdp is the sidecar, the governance server and the client of AIGP RFC-013 (IMDP).
package main

import (
	"os"

	"imdp/internal/cli"
)

func main() { os.Exit(cli.Main()) }
