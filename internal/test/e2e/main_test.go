// Package e2e tests the built binary as real processes on loopback, with the harness in kit/meshtest.
//
// The files pair_mesh_test.go, conformance_mesh_test.go and fixtures_test.go define the apps that several tests share.
package e2e

import (
	"testing"

	"imdp/internal/test/kit/mcpagent"
)

func TestMain(m *testing.M) { mcpagent.Main(m) }
