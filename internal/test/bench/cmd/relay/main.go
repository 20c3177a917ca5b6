// Relay is one process of the floor. It passes the body of /relay through each URL
// of its arguments in turn, and answers /echo itself. It parses and stores nothing.
package main

import (
	"flag"
	"net/http"

	"imdp/internal/test/bench/plain"
)

func main() {
	flag.Parse()
	plain.Handle("/echo", func(_ *http.Request, body []byte) ([]byte, error) { return body, nil })
	plain.Handle("/relay", func(_ *http.Request, body []byte) (_ []byte, err error) {
		for _, url := range flag.Args() {
			if body, err = plain.Post(url, body); err != nil {
				break
			}
		}
		return body, err
	})
	plain.Serve()
}
