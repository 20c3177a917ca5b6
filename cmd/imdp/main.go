// Command imdp is the sidecar, the governance server and the client of AIGP RFC-013 (IMDP).
package main

import (
	"os"

	"imdp/internal/cli"
	"imdp/internal/platform/memory"
	"imdp/internal/sidecar/backend/process/supervisor"
)

func main() {
	supervisor.ReapAsInit()
	memory.Tune()
	os.Exit(cli.Main())
}
