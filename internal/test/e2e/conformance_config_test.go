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

	"imdp/internal/protocol/identity"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/project"
	"imdp/internal/test/kit/testpeer"
)

func TestABadFileStopsStartUpWithFileKeyAndFix(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ node, file, from, to, names, fix string }{
		"a misspelt key": {"a", "a.yaml", "manifest:", "manifets:", `a\.yaml.*manifets`, "manifest"},
		"no app id":      {"a", "a.yaml", "\napp_id: a\n", "\n", `a\.yaml.*app_id`, "give a name"},
		"a wildcard public_url": {
			"a",
			"a.yaml",
			"public_url: http://127.0.0.1",
			"allow_plaintext: true\npublic_url: http://0.0.0.0",
			`a\.yaml.*public_url`,
			"that callers use",
		},
		"plain HTTP off loopback": {
			"a",
			"a.yaml",
			"public_url: http://127.0.0.1",
			"public_url: http://sidecar.test",
			`a\.yaml.*public_url`,
			"allow_plaintext",
		},
		"a secret in the file": {"a", "a.yaml", "file:keys/a--b", meshtest.Key("a", "b"), `a\.yaml.*keys`, "file:"},
		"a short key":          {"a", "keys/a--b", "0123456789", "", `a\.yaml.*keys`, "32"},
		"a missing key file":   {"a", "a.yaml", "keys/a--b", "keys/lost", `a\.yaml.*keys`, "keys/lost"},
		"a bad manifest": {
			"b",
			"b.manifest.yaml",
			"run: {http",
			"run: {htp",
			`b\.manifest\.yaml.*htp`,
			"http",
		},
		"a bad policy": {
			"governance",
			"policy.yaml",
			"may_delegate",
			"may_delegat",
			`policy\.yaml.*may_delegat\b`,
			"may_delegate",
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newConformanceMesh(t, conformanceSpec{})
			m.Edit(c.file, c.from, c.to)
			n := m.Node(c.node)
			n.Launch()
			assert.NotZero(t, n.Wait())
			assert.Regexp(t, c.names+".*"+regexp.QuoteMeta(c.fix), n.Log())
			assert.NotContains(t, n.Log(), "key-for-tests")
		})
	}
}

func TestHarmlessDifferencesInConfigsDoNotMatter(t *testing.T) {
	t.Parallel()
	for name, edit := range map[string]func(*conformanceMesh){
		"a key from a file with a final newline and from a variable": func(m *conformanceMesh) {
			m.Write("keys/a--b", meshtest.Key("a", "b")+"\r\n")
			m.Edit("b.yaml", "file:keys/a--b", "env:KEY_OF_A")
			m.Edit("b.yaml", "file:keys/b--governance", "env:KEY_OF_GOVERNANCE")
			m.b.Env = []string{
				"KEY_OF_A=" + meshtest.Key("a", "b"),
				"KEY_OF_GOVERNANCE= " + meshtest.Key("b", "governance") + "\n",
			}
		},
		"URLs that end in a slash": func(m *conformanceMesh) {
			m.Edit("a.yaml", m.b.URL, m.b.URL+"/")
			m.Edit("a.yaml", m.Governance.URL, m.Governance.URL+"/")
			m.Edit("b.yaml", m.a.URL, m.a.URL+"/")
			m.Edit("b.yaml", m.b.URL, m.b.URL+"/")
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := newConformanceMesh(t, conformanceSpec{})
			edit(m)
			m.Start()
			m.awaitEnd(m.ask(requestFor("echo")), "SUCCESS", "")
			assert.Empty(t, m.sendOK(m.b.Client, "GET /v1/capabilities", nil).List("unavailable"))
		})
	}
}

func TestNamesAndVersionsKeepTheirSpelling(t *testing.T) {
	t.Parallel()
	mesh := meshtest.Start(t, meshtest.Spec{
		Policy: `originators: [{app_id: Shop.NL,
  may_delegate: [{to: Billing.EU, capabilities: [Send.Invoice], context_types: [Account]}]}]`,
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
	m := withConformanceChecks(t, mesh, "Shop.NL", "Billing.EU")

	offer := m.sendOK(m.a.Client, "GET /v1/capabilities", nil).List("capabilities")[0]
	assert.Equal(t, "1.0", offer.Get("input_context_types.0.schema_version"))
	assert.NotNil(t, offer.Get("input_context_types.0.schema.properties.accountId"))
	request := requestFor("Send.Invoice").With("context", testpeer.Raw(`{"Account":{"accountId":7,"accountid":8}}`))
	d := m.awaitEnd(m.ask(request), "SUCCESS", "")
	assert.Subset(t, d, testpeer.Parse([]byte(`{
		"originator": "Shop.NL", "delegate": "Billing.EU", "withheld": ["/Account/accountid"],
		"result": {"context_type": "Invoice", "schema_version": "1.10", "data": {"Account": {"accountId": 7}}}
	}`)))
	m.awaitEnd(m.ask(requestFor("Send.Invoice").With("delegate", "billing.eu")), "REJECTED", "CAPABILITY_NOT_FOUND")
}

func TestTheExampleMeshRunsAsItStands(t *testing.T) {
	t.Parallel()
	mesh := meshtest.New(t, meshtest.Spec{Apps: []meshtest.App{{ID: "identity-service"}, {ID: "analytics-service"}}})
	m := withConformanceChecks(t, mesh, "identity-service", "analytics-service")
	agent := httptest.NewServer(m.Agent)
	t.Cleanup(agent.Close)

	var moves []string
	for port, url := range map[string]string{
		"8700": m.Governance.URL, "8710": m.Governance.Client.URL, "8701": m.a.URL, "8711": m.a.Client.URL,
		"8702": m.b.URL, "8712": m.b.Client.URL, "9002": agent.URL,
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
		m.Write(filepath.Base(file), strings.NewReplacer(moves...).Replace(string(content)))
		for _, name := range regexp.MustCompile(`keys/[\w.-]+token`).FindAllString(string(content), -1) {
			secrets[name] = rand.Text() + rand.Text()
			m.Write(name, secrets[name]+"\n")
		}
	}
	for _, party := range []string{"governance", "identity-service", "analytics-service", "runbook-service"} {
		key := identity.Generate()
		m.Write("keys/"+party+".key", key.Reveal())
		m.Write("keys/"+party+".pub", key.Public().String())
	}
	for _, n := range []*meshtest.Node{m.Governance, m.a, m.b} {
		n.Token = secrets["keys/"+n.ID+".token"]
	}
	m.Start()

	const given = `{"chat": [],
		"source_policies": {"accountId": 9007199254740993, "policies": [{"name": "readers"}], "password": "x"}}`
	id := m.ask(requestFor("policy_conversion").With("user_id", "u-17").With("context", testpeer.Raw(given)))
	task := m.awaitCall(id, 1)
	assert.Equal(t, "/convert", task.Request.URL.Path)
	assert.Equal(t, "Bearer "+secrets["keys/analytics-service.agent-token"], task.Request.Header.Get("Authorization"))
	assert.Contains(t, string(task.Body), "9007199254740993")
	const terms = `{"app_id": "identity-service", "user_id": "u-17",
		"max_tokens": 20000, "models": ["small"], "consent_tier": 2}`
	assert.JSONEq(t, terms, string(testpeer.Encode(task.Get("governance"))))
	task.answer(http.StatusOK, `{"data": {"converted": 1}, "tokens": {"total_tokens": 400}}`)

	d := m.awaitEnd(id, "SUCCESS", "")
	assert.Equal(t, "conversion_state", d.Text("result.context_type"))
	assert.ElementsMatch(t, []any{"/chat", "/source_policies/password"}, d.Get("withheld"))
	assert.Equal(t, "convert-policies", m.awaitAudit(id, "REQUEST")[0].Text("rule_id"))
	assert.Equal(t, 400, m.awaitAudit(id, "RECORD")[0].Int("tokens"))
}
