package originator

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/testpeer"
)

func TestFacts(t *testing.T) {
	runAll(t, map[string]func(*fixture){
		"every try of a REQUEST states them": func(f *fixture) {
			f.changeOffer("b", func(c testpeer.Object) { c["facts"] = testpeer.Object{"n": "/input"} })
			f.net.Always(governance, protocol.PathRequest, unsigned(http.StatusBadGateway))
			f.ask()
			sleep(timeout / 2)

			tries := f.net.Received(governance, protocol.PathRequest)
			require.Greater(f, len(tries), 1)
			for _, body := range tries {
				assert.Regexp(f, `"inputs_sha256":"[0-9a-f]{64}","facts":\{"n":1\}`, string(body))
			}
		},
	})
}
