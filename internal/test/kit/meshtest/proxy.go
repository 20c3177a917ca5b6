package meshtest

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync"

	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/faultproxy"
)

// publicURL starts the proxy that the Spec asks for in front of a party. It returns the URL that other parties call.
func (m *Mesh) publicURL(id, target string) string {
	switch {
	case m.spec.Front != nil:
		return m.spec.Front(id, target)
	case m.spec.Intercept != nil:
		return m.startProxy(target, func(next http.RoundTripper) http.RoundTripper {
			return m.spec.Intercept(id, next)
		})
	case m.spec.FaultProxies:
		proxy := faultproxy.New(m.t, m.spec.ProxyPrefix, target)
		proxy.Singly = true
		m.Proxies[id] = proxy
		return proxy.URL
	}
	return target
}

func (m *Mesh) startProxy(target string, wrap func(http.RoundTripper) http.RoundTripper) string {
	to, err := url.Parse(target)
	require.NoError(m.t, err)
	proxy := httputil.NewSingleHostReverseProxy(to)
	proxy.Transport = wrap(m.Transport)
	// The default handler also logs, and these tests often stop a party.
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	server := httptest.NewServer(proxy)
	m.t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	return server.URL
}

// Block makes a party's fault proxy answer 503 on a path, or on all paths if that is empty, until unblock is called.
func (m *Mesh) Block(party, path string) (unblock func()) {
	refusal := faultproxy.Fault{Kind: faultproxy.Refuse, Status: http.StatusServiceUnavailable}
	m.Proxies[party].SetPlan(faultproxy.Always(path, refusal))
	return func() { m.Proxies[party].SetPlan(nil) }
}

// AwaitRequests waits until a party's fault proxy has had at least n requests for a path.
func (m *Mesh) AwaitRequests(party, path string, n int) {
	m.t.Helper()
	Eventually(m.t, fmt.Sprintf("%s has had %d requests for %s", party, n, path), func() bool {
		return m.Proxies[party].Requests(path) >= n
	})
}

// RoundTripFunc turns a function into an http.RoundTripper.
type RoundTripFunc func(*http.Request) (*http.Response, error)

// RoundTrip calls the function.
func (f RoundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

// Recorder keeps the text of every request and response between the parties. Its zero value is ready to use.
type Recorder struct {
	mu   sync.Mutex
	text bytes.Buffer
}

// Intercept is a value for Spec.Intercept.
func (r *Recorder) Intercept(_ string, next http.RoundTripper) http.RoundTripper {
	return RoundTripFunc(func(request *http.Request) (*http.Response, error) {
		if err := r.record(httputil.DumpRequest(request, true)); err != nil {
			return nil, err
		}
		response, err := next.RoundTrip(request)
		if err != nil {
			return nil, err
		}
		if err := r.record(httputil.DumpResponse(response, true)); err != nil {
			return nil, err
		}
		return response, nil
	})
}

func (r *Recorder) record(message []byte, err error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.text.Write(message)
	return err
}

func (r *Recorder) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.String()
}
