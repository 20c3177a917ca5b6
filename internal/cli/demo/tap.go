package demo

import (
	"bytes"
	"io"
	stdlog "log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol/signing"
)

// observation is a request on its way to a party, or the answer on its way back.
type observation struct {
	from, to, path string
	request        []byte
	// status is zero until there is an answer.
	status int
	answer []byte
	// task is set when a sidecar hands work to its agent. Of the other fields, only to is set then.
	task *agentapi.Task
}

// tap lets the demo observe the messages between the parties. It does not change them.
type tap struct {
	mu      sync.Mutex
	watcher func(observation)
}

// watch passes each observation to watcher, one at a time, until watch is called again. A nil watcher stops that.
func (t *tap) watch(watcher func(observation)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.watcher = watcher
}

func (t *tap) saw(o observation) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.watcher != nil {
		t.watcher(o)
	}
}

// proxy returns a handler that stands in front of the party that listens at address.
func (t *tap) proxy(party, address string, transport http.RoundTripper) http.Handler {
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: address})
	// The proxy logs nothing, because the sender logs any call that fails.
	proxy.ErrorLog = stdlog.New(io.Discard, "", 0)
	proxy.Transport = tapped{t, party, transport}
	return proxy
}

type tapped struct {
	tap   *tap
	party string
	next  http.RoundTripper
}

func (t tapped) RoundTrip(r *http.Request) (_ *http.Response, err error) {
	o := observation{from: r.Header.Get(signing.HeaderAppID), to: t.party, path: r.URL.Path}
	o.request, err = copyOf(&r.Body)
	if err != nil {
		return nil, err
	}
	t.tap.saw(o)
	response, err := t.next.RoundTrip(r)
	if err != nil {
		return nil, err
	}
	o.answer, err = copyOf(&response.Body)
	if err != nil {
		return nil, err
	}
	o.status = response.StatusCode
	t.tap.saw(o)
	return response, nil
}

// maxCopy is a sidecar's default limits.max_body, which the example mesh keeps.
const maxCopy = 16 << 20

// copyOf reads a body and leaves it to be read again.
func copyOf(body *io.ReadCloser) ([]byte, error) {
	if *body == nil {
		return nil, nil
	}
	defer (*body).Close()
	data, err := io.ReadAll(http.MaxBytesReader(nil, *body, maxCopy))
	*body = io.NopCloser(bytes.NewReader(data))
	return data, err
}
