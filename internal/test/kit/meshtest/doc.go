// Package meshtest is the harness for tests that start imdp as real processes.
//
// A test describes its apps in a Spec. The package builds the binary, writes the config files to a temporary folder,
// and starts governance and one sidecar for each app on loopback ports. It stops them when the test ends.
//
//	m := meshtest.Start(t, meshtest.Spec{Apps: []meshtest.App{{ID: "a"}, meshtest.Offering("b", "work")}})
//	a := m.Client("a")
//	call := m.Hold(a, meshtest.RequestTo("b", "work")) // b's agent has the task, and waits for the test.
//	call.Reply(`{"data": 1}`)
//	m.AwaitEnd(a, call.DelegationID, protocol.StatusSuccess, "")
//
// The package reaches the processes only as a user can: through files, signals, logs and HTTP.
package meshtest
