package bench

import (
	"fmt"
	"net/http"
)

// a2aClients compares the two ways in which a caller can make the same delegation on one mesh.
func a2aClients(b *bench) {
	b.section("A2A clients", "A 1 KiB echo through the caller's sidecar as an A2A agent, in turns with the local API. "+
		"Each message has a new id, which the sidecar stores as an idempotency key.")
	m := startEchoMesh(b)
	parts := `[{"data":` + echoContext(kib) + `}]`
	message := `{"message":{"messageId":"` + stampMark + `","role":"ROLE_USER","parts":` + parts + `}}`
	overJSONRPC := `{"jsonrpc":"2.0","id":1,"method":"SendMessage","params":` + message + `}`
	systems := []system{
		m.doing("the local API", delegateEcho("echo", kib), 1),
		m.doing("A2A over JSON-RPC", sendMessage("/a2a/worker/echo", overJSONRPC), 1),
		m.doing("A2A over HTTP+JSON", sendMessage("/a2a/worker/echo/message:send", message), 1),
	}
	b.table("path", "clients", "jobs/s", "× the local API", "p50 ms", "CPU µs/job")
	for _, clients := range []int{1, 16} {
		results := b.interleave(clients, systems...)
		for i, s := range systems {
			ratio := results[i].rate() / results[0].rate()
			b.row(s.name, clients, results[i].rate(), ratio, results[i].p50(), results[i].median(sample.cpuPerJob))
			if i > 0 {
				b.atLeast(fmt.Sprintf("rate of %s over the local API's, %d at once", s.name, clients), ratio, 0.8, "×")
			}
		}
	}
}

// sendMessage is like post for a body that has the stamp twice: as the message's id, and in its context.
func sendMessage(path, body string) job {
	start := newTemplate(body)
	rest, right := newTemplate(string(start.after)), echoed(kib)
	return func(c *client, stamp []byte) error {
		answer, err := c.call(http.MethodPost, path, start.before, stamp, rest.before, stamp, rest.after)
		if err != nil {
			return err
		}
		return right.check(c, answer, stamp)
	}
}
