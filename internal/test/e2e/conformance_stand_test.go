package e2e

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/localclient"
	"imdp/internal/test/kit/apitest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/project"
	"imdp/internal/test/kit/testpeer"
)

// stand is the mesh of the conformance tests: sidecar a, which only delegates; sidecar b, whose agent the test
// plays; peer p, which offers `lookup`; and governance. It speaks untyped JSON, so that a renamed field fails
// a test, and it holds every answer to the documents in api/.
type stand struct {
	*meshtest.Mesh
	t     *testing.T
	a, b  *meshtest.Node
	p     *testpeer.Peer
	agent *playedAgent
	// seen is shown each exchange that the test makes.
	seen func(apitest.Exchange)
}

// standOptions change a stand. The apps of Spec are the stand's own.
type standOptions struct {
	meshtest.Spec
	// config is more YAML for a and b, and capabilities more items for b's manifest.
	config, capabilities string
	seen                 func(apitest.Exchange)
}

const emptyInput = `{"input":{}}`

var apiDocuments = sync.OnceValues(func() (map[string]*apitest.Document, error) {
	documents, errs := map[string]*apitest.Document{}, []error{}
	for _, name := range []string{"peer", "local", "governance"} {
		document, err := apitest.Load(project.Path("api"), name)
		documents[name], errs = document, append(errs, err)
	}
	return documents, errors.Join(errs...)
})

// documentFor is the document that has the exchange's operation or, failing that, one that will say it has not.
func documentFor(e apitest.Exchange) *apitest.Document {
	documents, _ := apiDocuments()
	for _, document := range documents {
		if document.Operation(e) != "" {
			return document
		}
	}
	return documents["local"]
}

func startStand(t *testing.T, opts standOptions) *stand {
	s := newStand(t, opts)
	s.Start()
	return s
}

// newStand writes the files and starts no process. On b, `echo` answers at once and `work` as the test says.
func newStand(t *testing.T, opts standOptions) *stand {
	_, err := apiDocuments()
	require.NoError(t, err)
	if opts.seen == nil {
		opts.seen = func(e apitest.Exchange) {
			assert.NoError(t, documentFor(e).CheckAnswer(e), "%s %s: %d %s", e.Request.Method, e.Path, e.Status, e.Body)
		}
	}
	s := &stand{t: t, p: testpeer.New(t, "p", "lookup"), agent: &playedAgent{}, seen: opts.seen}
	s.p.Transport = apitest.Tap{Next: s.p.Transport, Seen: s.seen}
	opts.Apps = []meshtest.App{
		s.p.App(),
		{ID: "a", Config: opts.config},
		{
			ID:           "b",
			Config:       opts.config,
			Agent:        s.agent,
			Capabilities: meshtest.Capability("echo") + meshtest.Capability("work") + opts.capabilities,
		},
	}
	s.Mesh = meshtest.New(t, opts.Spec)
	s.a, s.b = s.Node("a"), s.Node("b")
	return s
}

// run is t.Run on the same mesh.
func (s *stand) run(name string, test func(t *testing.T, s *stand)) {
	s.t.Run(name, func(t *testing.T) {
		bound := *s
		bound.t, bound.p = t, s.p.In(t)
		test(t, &bound)
	})
}

// try calls a local listener. The route is like "GET /v1/peers", and header holds names and values in turn.
func (s *stand) try(
	ctx context.Context,
	c *localclient.Client,
	route string,
	body any,
	header ...string,
) (testpeer.Answer, error) {
	method, path, _ := strings.Cut(route, " ")
	r, err := http.NewRequestWithContext(ctx, method, c.URL+path, bytes.NewReader(testpeer.Encode(body)))
	if err != nil {
		return testpeer.Answer{}, err
	}
	r.Header.Set("Authorization", "Bearer "+c.Token)
	r.Header.Set("Content-Type", "application/json")
	for pair := range slices.Chunk(header, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	r.Host = r.Header.Get("Host")
	response, err := apitest.Tap{Next: s.Transport, Seen: s.seen}.RoundTrip(r)
	if err != nil {
		return testpeer.Answer{}, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return testpeer.Answer{Status: response.StatusCode, Header: response.Header, Body: content}, err
}

// call is try for a listener that is up. It may be used on any goroutine.
func (s *stand) call(c *localclient.Client, route string, body any, header ...string) testpeer.Answer {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), 2*meshtest.Patience)
	defer cancel()
	answer, err := s.try(ctx, c, route, body, header...)
	assert.NoError(s.t, err, route)
	return answer
}

// ok is call for an answer that must be a 2xx.
func (s *stand) ok(c *localclient.Client, route string, body any, header ...string) testpeer.Object {
	s.t.Helper()
	answer := s.call(c, route, body, header...)
	require.Equal(s.t, 2, answer.Status/100, "%s: %s", route, answer)
	return answer.JSON()
}

// asking is the body of a call that delegates with an empty input.
func asking(capabilityID string) testpeer.Object {
	return testpeer.Object{"capability_id": capabilityID, "context": testpeer.Raw(emptyInput)}
}

// ask has a delegate, and returns the id.
func (s *stand) ask(request testpeer.Object, header ...string) string {
	s.t.Helper()
	return s.ok(s.a.Client, "POST /v1/delegations", request, header...).ID()
}

// askPeer has a delegate to p, and returns the DELEGATE that p got.
func (s *stand) askPeer() testpeer.Object {
	s.t.Helper()
	return s.p.Await(testpeer.Delegate, s.ask(asking("lookup"))).JSON()
}

func (s *stand) get(id string) testpeer.Object {
	s.t.Helper()
	return s.ok(s.a.Client, "GET /v1/delegations/"+id, nil)
}

// ends waits for one of a's delegations to end, and demands a status and an error code, or none.
func (s *stand) ends(id, status, code string) testpeer.Object {
	s.t.Helper()
	d := s.ok(s.a.Client, "GET /v1/delegations/"+id+"?wait=60", nil)
	require.Equal(s.t, []string{status, code}, []string{d.Text("status"), d.Text("error.code")}, "%v", d)
	return d
}

// reaches waits until a member of one of a's delegations has a value.
func (s *stand) reaches(id, path, value string) {
	s.t.Helper()
	meshtest.Eventually(s.t, path+" is "+value, func() bool { return s.get(id).Text(path) == value })
}

// submit has p get an ALLOW for a DELEGATE, and send that to b, which must accept it.
func (s *stand) submit(msg testpeer.Object) {
	s.t.Helper()
	s.p.Allow(s.Governance, msg)
	answer := s.p.Post(s.b, testpeer.Delegate, msg)
	require.Equal(s.t, http.StatusAccepted, answer.Status, "%s", answer)
}

// report has p post a result to a, which must take it.
func (s *stand) report(result any) {
	s.t.Helper()
	answer := s.p.Post(s.a, testpeer.Result, result)
	assert.Equal(s.t, http.StatusOK, answer.Status, "%s", answer)
}

// refused demands the refusal of a DELEGATE.
func (s *stand) refused(answer testpeer.Answer, code string) {
	s.t.Helper()
	body := answer.JSON()
	assert.True(s.t, answer.Signed && answer.Status/100 == 4, "not a signed 4xx: %s", answer)
	assert.Equal(
		s.t,
		[]string{"DELEGATE_RESULT", "REJECTED", code},
		[]string{body.Text("message_type"), body.Text("status"), body.Text("error.code")},
		"%s",
		answer,
	)
}

// audited waits until the audit log has an event about a delegation, and returns all such entries.
func (s *stand) audited(id, event string) (entries []testpeer.Object) {
	s.t.Helper()
	meshtest.Eventually(s.t, "the audit log has a "+event, func() bool {
		entries = s.ok(s.Governance.Client, "GET /v1/audit?event="+event+"&delegation_id="+id, nil).List("entries")
		return len(entries) > 0
	})
	return entries
}

func (s *stand) usage() testpeer.Object {
	s.t.Helper()
	return s.ok(s.Governance.Client, "GET /v1/usage", nil)
}

// logLines is the lines of a node's log that hold all of the words.
func (s *stand) logLines(n *meshtest.Node, words ...string) []string {
	return slices.DeleteFunc(strings.Split(n.Log(), "\n"), func(line string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) })
	})
}

// task waits for the nth call to b's agent about a delegation, counting from 1.
func (s *stand) task(id string, nth int) *playedCall {
	s.t.Helper()
	meshtest.Eventually(s.t, "the agent is called", func() bool { return len(s.agent.calls(id)) >= nth })
	return s.agent.calls(id)[nth-1]
}

// playedAgent is a run.http agent that holds each call until the test answers it.
type playedAgent struct {
	mu  sync.Mutex
	all []*playedCall
}

type playedCall struct {
	testpeer.Object
	request *http.Request
	body    []byte
	replies chan testpeer.Reply
}

func (a *playedAgent) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	call := &playedCall{testpeer.Parse(body), r, body, make(chan testpeer.Reply, 1)}
	if call.Text("capability_id") == "echo" {
		call.answer(http.StatusOK, testpeer.Object{"data": call.Get("context")})
	}
	a.mu.Lock()
	a.all = append(a.all, call)
	a.mu.Unlock()
	select {
	case reply := <-call.replies:
		reply.Write(w)
	case <-r.Context().Done():
	}
}

// calls lists the calls about a delegation or, if id is "", all of them.
func (a *playedAgent) calls(id string) []*playedCall {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(a.all), func(c *playedCall) bool { return id != "" && c.ID() != id })
}

func (c *playedCall) answer(status int, body any) {
	c.replies <- testpeer.Reply{Status: status, Body: body}
}

// sidecar is the local API as the task's token reaches it.
func (c *playedCall) sidecar() *localclient.Client {
	return &localclient.Client{URL: c.Text("sidecar.url"), Token: c.Text("sidecar.token")}
}
