package e2e

import (
	"crypto/rand"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/project"
	"imdp/internal/test/kit/testpeer"
)

func TestABadFileStopsStartUpWithFileKeyAndMend(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ node, file, from, to, names, mend string }{
		"a misspelt key":          {"a", "a.yaml", "manifest:", "manifets:", `a\.yaml.*manifets`, "manifest"},
		"no app id":               {"a", "a.yaml", "\napp_id: a\n", "\n", `a\.yaml.*app_id`, "give a name"},
		"a wildcard public_url":   {"a", "a.yaml", "public_url: http://127.0.0.1", "allow_plaintext: true\npublic_url: http://0.0.0.0", `a\.yaml.*public_url`, "that callers use"},
		"plain HTTP off loopback": {"a", "a.yaml", "public_url: http://127.0.0.1", "public_url: http://sidecar.test", `a\.yaml.*public_url`, "allow_plaintext"},
		"a secret in the file":    {"a", "a.yaml", "file:keys/a--b", meshtest.Key("a", "b"), `a\.yaml.*keys`, "file:"},
		"a short key":             {"a", "keys/a--b", "0123456789", "", `a\.yaml.*keys`, "32"},
		"a missing key file":      {"a", "a.yaml", "keys/a--b", "keys/lost", `a\.yaml.*keys`, "keys/lost"},
		"a bad manifest":          {"b", "b.manifest.yaml", "run: {http", "run: {htp", `b\.manifest\.yaml.*htp`, "http"},
		"a bad policy":            {"governance", "policy.yaml", "may_delegate", "may_delegat", `policy\.yaml.*may_delegat\b`, "may_delegate"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStand(t, standOptions{})
			s.Edit(c.file, c.from, c.to)
			n := s.Node(c.node)
			n.Launch()
			assert.NotZero(t, n.Wait())
			assert.Regexp(t, c.names+".*"+regexp.QuoteMeta(c.mend), n.Log())
			assert.NotContains(t, n.Log(), "key-for-tests")
		})
	}
}

func TestHarmlessDifferencesInConfigsDoNotMatter(t *testing.T) {
	t.Parallel()
	for name, edit := range map[string]func(*stand){
		"a key from a file with a final newline and from a variable": func(s *stand) {
			s.Write("keys/a--b", meshtest.Key("a", "b")+"\r\n")
			s.Edit("b.yaml", "file:keys/a--b", "env:KEY_OF_A")
			s.Edit("b.yaml", "file:keys/b--governance", "env:KEY_OF_GOVERNANCE")
			s.b.Env = []string{"KEY_OF_A=" + meshtest.Key("a", "b"), "KEY_OF_GOVERNANCE= " + meshtest.Key("b", "governance") + "\n"}
		},
		"URLs that end in a slash": func(s *stand) {
			s.Edit("a.yaml", s.b.URL, s.b.URL+"/")
			s.Edit("a.yaml", s.Governance.URL, s.Governance.URL+"/")
			s.Edit("b.yaml", s.a.URL, s.a.URL+"/")
			s.Edit("b.yaml", s.b.URL, s.b.URL+"/")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStand(t, standOptions{})
			edit(s)
			s.Start()
			s.ends(s.ask(asking("echo")), "SUCCESS", "")
			assert.Empty(t, s.ok(s.b.Client, "GET /v1/capabilities", nil).List("unavailable"))
		})
	}
}

func TestNamesAndVersionsKeepTheirSpelling(t *testing.T) {
	t.Parallel()
	s := newStand(t, standOptions{})
	s.Mesh = meshtest.Start(t, meshtest.Spec{
		Policy: "originators: [{app_id: Shop.NL, may_delegate: [{to: Billing.EU, capabilities: [Send.Invoice], context_types: [Account]}]}]",
		Apps: []meshtest.App{{ID: "Shop.NL"}, {ID: "Billing.EU", Agent: meshtest.Agent(meshtest.Echo), Capabilities: `
  - capability_id: Send.Invoice
    input_context_types:
      - context_type: Account
        schema_version: 1.0
        schema: {type: object, required: [accountId], properties: {accountId: {type: integer}}}
    output_context_type: {context_type: Invoice, schema_version: 1.10}
    run: {http: "{{agent}}"}
`}},
	})
	s.a = s.Node("Shop.NL")

	offer := s.ok(s.a.Client, "GET /v1/capabilities", nil).List("capabilities")[0]
	assert.Equal(t, "1.0", offer.Get("input_context_types.0.schema_version"))
	assert.NotNil(t, offer.Get("input_context_types.0.schema.properties.accountId"))
	d := s.ends(
		s.ask(asking("Send.Invoice").With("context", testpeer.Raw(`{"Account":{"accountId":7,"accountid":8}}`))),
		"SUCCESS",
		"",
	)
	assert.Subset(t, d, testpeer.Parse([]byte(`{
		"originator": "Shop.NL", "delegate": "Billing.EU", "withheld": ["/Account/accountid"],
		"result": {"context_type": "Invoice", "schema_version": "1.10", "data": {"Account": {"accountId": 7}}}
	}`)))
	s.ends(s.ask(asking("Send.Invoice").With("delegate", "billing.eu")), "REJECTED", "CAPABILITY_NOT_FOUND")
}

func TestTheExampleMeshRunsAsItStands(t *testing.T) {
	t.Parallel()
	s := newStand(t, standOptions{})
	agent := httptest.NewServer(s.agent)
	t.Cleanup(agent.Close)
	s.Mesh = meshtest.New(t, meshtest.Spec{Apps: []meshtest.App{{ID: "identity-service"}, {ID: "analytics-service"}}})
	s.a, s.b = s.Node("identity-service"), s.Node("analytics-service")

	var moves []string
	for port, url := range map[string]string{
		"8700": s.Governance.URL, "8710": s.Governance.Client.URL, "8701": s.a.URL, "8711": s.a.Client.URL,
		"8702": s.b.URL, "8712": s.b.Client.URL, "9002": agent.URL,
	} {
		moves = append(moves, "127.0.0.1:"+port, strings.TrimPrefix(url, "http://"))
	}
	files, err := filepath.Glob(project.Path("configs/example/*.yaml"))
	require.NoError(t, err)
	require.Len(t, files, 5)
	secrets := map[string]string{}
	for _, file := range files {
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		s.Write(filepath.Base(file), strings.NewReplacer(moves...).Replace(string(content)))
		for _, name := range regexp.MustCompile(`keys/[\w.-]+`).FindAllString(string(content), -1) {
			secrets[name] = rand.Text() + rand.Text()
			s.Write(name, secrets[name]+"\n")
		}
	}
	for _, n := range []*meshtest.Node{s.Governance, s.a, s.b} {
		n.Token = secrets["keys/"+n.ID+".token"]
	}
	s.Start()

	id := s.ask(testpeer.Object{"capability_id": "policy_conversion", "user_id": "u-17", "context": testpeer.Raw(
		`{"source_policies": {"accountId": 9007199254740993, "policies": [{"name": "readers"}], "password": "x"}, "chat": []}`,
	)})
	task := s.task(id, 1)
	assert.Equal(t, "/convert", task.request.URL.Path)
	assert.Equal(t, "Bearer "+secrets["keys/analytics-service.agent-token"], task.request.Header.Get("Authorization"))
	assert.Contains(t, string(task.body), "9007199254740993")
	assert.JSONEq(
		t,
		`{"app_id": "identity-service", "user_id": "u-17", "max_tokens": 20000, "models": ["small"], "consent_tier": 2}`,
		string(testpeer.Encode(task.Get("governance"))),
	)
	task.answer(http.StatusOK, `{"data": {"converted": 1}, "tokens": {"total_tokens": 400}}`)

	d := s.ends(id, "SUCCESS", "")
	assert.Equal(t, "conversion_state", d.Text("result.context_type"))
	assert.ElementsMatch(t, []any{"/chat", "/source_policies/password"}, d.Get("withheld"))
	assert.Equal(t, "convert-policies", s.audited(id, "REQUEST")[0].Text("rule_id"))
	assert.Equal(t, 400, s.audited(id, "RECORD")[0].Int("tokens"))
}
