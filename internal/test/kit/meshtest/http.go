package meshtest

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/localclient"
)

// Response is an HTTP response that has been read to its end.
type Response struct {
	Status int
	Header http.Header
	Body   []byte
}

func (r Response) String() string { return fmt.Sprintf("%d %s", r.Status, r.Body) }

// Exchange sends a request, and reads the whole response.
func Exchange(transport http.RoundTripper, request *http.Request) (Response, error) {
	response, err := transport.RoundTrip(request)
	if err != nil {
		return Response{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return Response{Status: response.StatusCode, Header: response.Header, Body: body}, err
}

// Send makes a call with the client's URL, token and transport, and returns the response whatever its status is.
// The route has the form "GET /v1/peers". The body is sent as given. Header holds names and values in turn.
func Send(ctx context.Context, c *localclient.Client, route, body string, header ...string) (Response, error) {
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(ctx, method, c.URL+path, strings.NewReader(body))
	if err != nil {
		return Response{}, err
	}
	request.Header.Set("Authorization", "Bearer "+c.Token)
	request.Header.Set("Content-Type", "application/json")
	for pair := range slices.Chunk(header, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	request.Host = request.Header.Get("Host")
	return Exchange(c.Transport, request)
}

// Send is the function Send for a listener that is up. It may be called from any goroutine.
func (m *Mesh) Send(c *localclient.Client, route, body string, header ...string) Response {
	m.t.Helper()
	ctx, cancel := context.WithTimeout(m.t.Context(), 2*Patience)
	defer cancel()
	response, err := Send(ctx, c, route, body, header...)
	assert.NoError(m.t, err, route)
	return response
}

// AssertStatus sends a call, asserts the status of the response, and returns its body.
func (m *Mesh) AssertStatus(want int, c *localclient.Client, route, body string) string {
	m.t.Helper()
	response := m.Send(c, route, body)
	assert.Equal(m.t, want, response.Status, "%s: %s", route, response.Body)
	return string(response.Body)
}

// Read gets a path from a local API, requires that this succeeds, and decodes the answer.
func Read[T any](m *Mesh, c *localclient.Client, path string) *T {
	m.t.Helper()
	answer, err := localclient.Get[T](m.t.Context(), c, path)
	require.NoError(m.t, err)
	return answer
}

// Client returns the client that calls an app's sidecar with its local.token.
func (m *Mesh) Client(appID string) *localclient.Client { return m.Node(appID).Client }

// ClientAt returns a client for any URL and token.
func (m *Mesh) ClientAt(url, token string) *localclient.Client {
	return &localclient.Client{URL: url, Token: token, Transport: m.Transport}
}

// WithToken returns a client that calls the node's local listener with another token.
func (n *Node) WithToken(token string) *localclient.Client {
	return n.mesh.ClientAt(n.Client.URL, token)
}
