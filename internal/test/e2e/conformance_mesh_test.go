package e2e

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/localclient"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/apitest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/project"
	"imdp/internal/test/kit/testpeer"
)

// conformanceMesh is the mesh of the conformance tests. The sidecar a only delegates. The sidecar b offers `echo` and
// `work`. The test plays the peer p, which offers `lookup`.
//
// Its methods use untyped JSON, so that a renamed field fails a test, and they check every answer against api/.
type conformanceMesh struct {
	*meshtest.Mesh
	t    *testing.T
	a, b *meshtest.Node
	p    *testpeer.Peer
	// check is called with each exchange that the test makes.
	check func(apitest.Exchange)
}

type conformanceSpec struct {
	// Spec.Apps is replaced by p, a and b.
	meshtest.Spec
	// config is more YAML for the configs of a and b.
	config string
	// capabilities are more items for the manifest of b.
	capabilities string
	// check replaces the default check of each exchange.
	check func(apitest.Exchange)
}

const emptyInput = `{"input":{}}`

var apiDocuments = sync.OnceValues(func() (map[string]*apitest.Document, error) {
	documents := map[string]*apitest.Document{}
	for _, name := range []string{"peer", "local", "governance"} {
		document, err := apitest.Load(project.Path("api"), name)
		if err != nil {
			return nil, err
		}
		documents[name] = document
	}
	return documents, nil
})

// documentFor returns the document that has the exchange's operation. If none has, it returns one whose checks fail.
func documentFor(e apitest.Exchange) *apitest.Document {
	documents, _ := apiDocuments()
	// A sidecar and governance both have a route that cancels. The token shows which of them was called.
	if strings.HasSuffix(e.Request.Header.Get("Authorization"), "-"+protocol.GovernanceID) {
		return documents["governance"]
	}
	for _, name := range []string{"local", "peer", "governance"} {
		if documents[name].Operation(e) != "" {
			return documents[name]
		}
	}
	return documents["local"]
}

// withConformanceChecks gives any mesh the methods of a conformanceMesh. The apps a and b may have other names.
func withConformanceChecks(t *testing.T, mesh *meshtest.Mesh, a, b string) *conformanceMesh {
	_, err := apiDocuments()
	require.NoError(t, err)
	check := func(e apitest.Exchange) {
		assert.NoError(t, documentFor(e).CheckAnswer(e), "%s %s: %d %s", e.Request.Method, e.Path, e.Status, e.Body)
	}
	return &conformanceMesh{Mesh: mesh, t: t, a: mesh.Node(a), b: mesh.Node(b), check: check}
}

// newConformanceMesh writes the files, and starts no process.
func newConformanceMesh(t *testing.T, spec conformanceSpec) *conformanceMesh {
	p := testpeer.New(t, "p", "lookup")
	offers := meshtest.Capability("echo") + meshtest.Capability("work") + spec.capabilities
	spec.Apps = []meshtest.App{
		p.App(),
		{ID: "a", Config: spec.config},
		{ID: "b", Config: spec.config, Capabilities: offers},
	}
	m := withConformanceChecks(t, meshtest.New(t, spec.Spec), "a", "b")
	if spec.check != nil {
		m.check = spec.check
	}
	p.Transport = apitest.Tap{Next: p.Transport, Seen: m.check}
	m.p = p
	return m
}

func startConformanceMesh(t *testing.T, spec conformanceSpec) *conformanceMesh {
	m := newConformanceMesh(t, spec)
	m.Start()
	return m
}

// run runs a subtest on the same mesh.
func (m *conformanceMesh) run(name string, test func(t *testing.T, m *conformanceMesh)) {
	m.t.Run(name, func(t *testing.T) {
		test(t, &conformanceMesh{Mesh: m.In(t), t: t, a: m.a, b: m.b, p: m.p.In(t), check: m.check})
	})
}

// checked returns a copy of a client whose exchanges are checked.
func (m *conformanceMesh) checked(c *localclient.Client) *localclient.Client {
	return &localclient.Client{URL: c.URL, Token: c.Token, Transport: apitest.Tap{Next: m.Transport, Seen: m.check}}
}

// send is Mesh.Send with a checked exchange. The body is encoded by testpeer.Encode.
func (m *conformanceMesh) send(c *localclient.Client, route string, body any, header ...string) testpeer.Answer {
	m.t.Helper()
	return testpeer.Answer{Response: m.Send(m.checked(c), route, string(testpeer.Encode(body)), header...)}
}

// sendOK is send for a call that must be answered with a 2xx status. It returns the body.
func (m *conformanceMesh) sendOK(c *localclient.Client, route string, body any, header ...string) testpeer.Object {
	m.t.Helper()
	answer := m.send(c, route, body, header...)
	require.Equal(m.t, 2, answer.Status/100, "%s: %s", route, answer)
	return answer.JSON()
}

// requestFor returns the body of a call that delegates a capability with an empty input.
func requestFor(capabilityID string) testpeer.Object {
	return testpeer.Object{"capability_id": capabilityID, "context": testpeer.Raw(emptyInput)}
}

// ask makes a delegation from a, and returns its id.
func (m *conformanceMesh) ask(request testpeer.Object, header ...string) string {
	m.t.Helper()
	return m.sendOK(m.a.Client, "POST /v1/delegations", request, header...).ID()
}

// askPeer makes a delegation from a to p, and returns the DELEGATE that p received.
func (m *conformanceMesh) askPeer() testpeer.Object {
	m.t.Helper()
	return m.p.Await(testpeer.Delegate, m.ask(requestFor("lookup"))).JSON()
}

func (m *conformanceMesh) get(id string) testpeer.Object {
	m.t.Helper()
	return m.sendOK(m.a.Client, "GET /v1/delegations/"+id, nil)
}

// awaitEnd waits for one of a's delegations to end, and requires a status and an error code, which may be empty.
func (m *conformanceMesh) awaitEnd(id, status, code string) testpeer.Object {
	m.t.Helper()
	d := m.get(id + "?wait=60")
	require.Equal(m.t, []string{status, code}, []string{d.Text("status"), d.Text("error.code")}, "%v", d)
	return d
}

// awaitField waits until a field of one of a's delegations has the given value.
func (m *conformanceMesh) awaitField(id, path, value string) {
	m.t.Helper()
	meshtest.Eventually(m.t, path+" is "+value, func() bool { return m.get(id).Text(path) == value })
}

// delegateFromPeer makes p get an ALLOW for a DELEGATE and send it to b, which must accept it.
func (m *conformanceMesh) delegateFromPeer(msg testpeer.Object) {
	m.t.Helper()
	m.p.Allow(m.Governance, msg)
	answer := m.p.Post(m.b, testpeer.Delegate, msg)
	require.Equal(m.t, http.StatusAccepted, answer.Status, "%s", answer)
}

// postResult makes p post a result to a, which must acknowledge it.
func (m *conformanceMesh) postResult(result any) {
	m.t.Helper()
	answer := m.p.Post(m.a, testpeer.Result, result)
	assert.Equal(m.t, http.StatusOK, answer.Status, "%s", answer)
}

// assertRefusal asserts that an answer is the signed refusal of a DELEGATE, with the given code.
func assertRefusal(t *testing.T, answer testpeer.Answer, code string) {
	t.Helper()
	assert.True(t, answer.Signed && answer.Status/100 == 4, "not a signed 4xx: %s", answer)
	body := answer.JSON()
	got := []string{body.Text("message_type"), body.Text("status"), body.Text("error.code")}
	assert.Equal(t, []string{"DELEGATE_RESULT", "REJECTED", code}, got, "%s", answer)
}

// awaitAudit waits until the audit log has an event about a delegation, and returns all such entries.
func (m *conformanceMesh) awaitAudit(id, event string) (entries []testpeer.Object) {
	m.t.Helper()
	meshtest.Eventually(m.t, "the audit log has a "+event, func() bool {
		entries = m.sendOK(m.Governance.Client, "GET /v1/audit?event="+event+"&delegation_id="+id, nil).List("entries")
		return len(entries) > 0
	})
	return entries
}

func (m *conformanceMesh) usage() testpeer.Object {
	m.t.Helper()
	return m.sendOK(m.Governance.Client, "GET /v1/usage", nil)
}

// logLines returns the lines of a node's log that contain all of the words.
func logLines(n *meshtest.Node, words ...string) []string {
	return slices.DeleteFunc(strings.Split(n.Log(), "\n"), func(line string) bool {
		return slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) })
	})
}

// jsonCall is a call to the agent, with its body as untyped JSON.
type jsonCall struct {
	*meshtest.Call
	testpeer.Object
}

func (c jsonCall) answer(status int, body any) {
	c.Respond(testpeer.Reply{Status: status, Body: body}.Write)
}

// awaitCall waits for the nth call to the agent for a delegation. Its Client is made from the untyped body.
func (m *conformanceMesh) awaitCall(id string, n int) jsonCall {
	m.t.Helper()
	call := *m.AwaitCall(protocol.ID(id), n)
	task := testpeer.Parse(call.Body)
	call.Client = m.ClientAt(task.Text("sidecar.url"), task.Text("sidecar.token"))
	return jsonCall{&call, task}
}

func (m *conformanceMesh) callsFor(id string) []*meshtest.Call { return m.Calls(protocol.ID(id)) }
