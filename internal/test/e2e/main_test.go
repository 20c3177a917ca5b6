// Package e2e tests the built binary, as processes that talk over loopback.
package e2e

import (
	"testing"

	"imdp/internal/test/kit/mcpagent"
)

func TestMain(m *testing.M) { mcpagent.Main(m) }
