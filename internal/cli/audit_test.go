package cli

import (
	"database/sql"
	"fmt"
	"maps"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	govapi "imdp/internal/governance/api"
	"imdp/internal/governance/decision"
	"imdp/internal/governance/ledger"
	"imdp/internal/governance/operator"
	"imdp/internal/governance/policy"
	"imdp/internal/platform/sqldb"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/project"
)

// auditEntries is the length of the test log, which is more than one page.
const auditEntries = govapi.MaxPage + 5

// serveAuditLog starts a governance API with a filled audit log. It changes the working directory to a new folder
// that holds the config and the store.
func serveAuditLog(t *testing.T) *httptest.Server {
	t.Chdir(t.TempDir())
	rules, err := policy.Load(filetest.Write(t, ".", "policy.yaml", "originators: []"))
	require.NoError(t, err)
	store, err := ledger.Open(t.Context(), sqldb.Options{Source: "governance.db", Owner: protocol.GovernanceID})
	require.NoError(t, err)
	t.Cleanup(store.Close)
	service := decision.New(decision.Options{
		Ledger: store, Policy: rules, Metrics: telemetry.NewMetrics(), Tracer: &telemetry.Tracer{}, Log: zerolog.Nop(),
	})
	t.Cleanup(service.Close)
	// Governance limits how many denials of one app it logs in a burst, so the requests come from several apps.
	requests := map[string][]*protocol.Request{}
	for i := range auditEntries {
		app := fmt.Sprint("app-", i/protocol.MaxBatch)
		requests[app] = append(requests[app], &protocol.Request{
			Envelope: protocol.NewEnvelope(protocol.TypeRequest), DelegationID: protocol.ID(fmt.Sprint("del-", i)),
			AppID: app, Delegate: "b", CapabilityID: "work", TimeoutSeconds: 1, UserID: fmt.Sprint("u-", 1042+i%2),
		})
	}
	for _, app := range slices.Sorted(maps.Keys(requests)) {
		_, err = service.Decide(t.Context(), app, requests[app])
		require.NoError(t, err)
	}

	router := chi.NewRouter()
	holder := func(token string) (operator.Operator, bool) {
		admin := operator.Operator{Name: "local", Roles: []operator.Role{operator.Admin}}
		return admin, token == filetest.Secret("token")
	}
	router.Use(operator.Authenticate(holder, func() {}))
	govapi.MountLocal(router, service, zerolog.Nop())
	server := httptest.NewServer(router)
	t.Cleanup(server.Close)
	filetest.Write(t, ".", "governance.yaml",
		fmt.Sprintf("policy: policy.yaml\nlocal:\n  listen: %s\n  token: file:keys/token\n", server.Listener.Addr()))
	return server
}

func runAudit(stdin, line string) (string, error) {
	cmd := newAuditCommand()
	cmd.SetErr(&strings.Builder{})
	return runAlone(cmd, stdin, strings.Fields(line)...)
}

func auditHead(t *testing.T) string {
	out, err := runAudit("", "verify --config governance.yaml")
	require.NoError(t, err)
	require.Contains(t, out, "The chain is whole: 1,005 entries, head ")
	return regexp.MustCompile(`[0-9a-f]{64}`).FindString(out)
}

func TestTheAuditManualsCommands(t *testing.T) {
	page := filetest.Read(t, project.Path("docs/reference/audit.md"))
	serveAuditLog(t)
	head := auditHead(t)
	commands := regexp.MustCompile(`(?m)^imdp audit (.*)$`).FindAllStringSubmatch(page, -1)
	require.Len(t, commands, 4)
	for _, command := range commands {
		line, file, redirected := strings.Cut(strings.ReplaceAll(command[1], `"$HEAD"`, head), " > ")
		out, err := runAudit("", line)
		require.NoError(t, err, line)
		if redirected {
			require.NoError(t, os.WriteFile(file, []byte(out), 0o600))
		}
	}
	assert.Contains(t, filetest.Read(t, "audit.jsonl"), `"u-1042"`)

	export, err := runAudit("", "export --config governance.yaml")
	require.NoError(t, err)
	assert.NotContains(t, export, `"u-1042"`)
	assert.Contains(t, export, `"u-1043"`)
	out, err := runAudit(export, "verify - --head "+strings.ToUpper(head))
	require.NoError(t, err)
	assert.Contains(t, out, "1,006 entries")
	assert.Contains(t, out, "The given head is entry 1005")
}

func TestAuditVerifyFindsChangesToTheStore(t *testing.T) {
	serveAuditLog(t)
	head := auditHead(t)
	db, err := sql.Open("sqlite", "file:governance.db?_pragma=busy_timeout(10000)")
	require.NoError(t, err)
	defer db.Close()
	// Each change comes earlier in the log than the last, so it is the first to be found.
	for _, c := range []struct{ change, want string }{
		{`DELETE FROM audit WHERE seq = 1005`, "ends at entry 1004, which is not the server's head"},
		{
			`UPDATE audit_head SET seq = 1004, hash = (SELECT lower(hex(hash)) FROM audit WHERE seq = 1004)`,
			"cut off after entry 1004",
		},
		{`DELETE FROM audit WHERE seq = 1001`, "entry 1001 is missing"},
		{`UPDATE audit SET outcome = 'ALLOW' WHERE seq = 7`, "entry 7 was altered"},
		{`UPDATE users SET user_id = 'someone else' WHERE user_id = 'u-1043'`, "entry 2 was altered: its user_id"},
	} {
		_, err := db.Exec(c.change)
		require.NoError(t, err)
		_, err = runAudit("", "verify --config governance.yaml --head "+head)
		assert.ErrorContains(t, err, c.want)
	}
}

func TestAuditCommandsSayWhatIsWrong(t *testing.T) {
	server := serveAuditLog(t)
	filetest.Write(t, ".", "other.yaml",
		strings.Replace(filetest.Read(t, "governance.yaml"), "file:keys/token", "file:keys/other", 1))
	for line, want := range map[string]string{
		"export":                                "--config",
		"export --config other.yaml":            "send a valid token",
		"verify":                                "say which server",
		"verify - --config governance.yaml":     "give either",
		"verify -":                              "is empty",
		"verify - --head=":                      "64 hexadecimal digits",
		"verify gone.jsonl":                     "no such file",
		"verify governance.yaml":                "not an export",
		"erase-user x --config governance.yaml": "no such user",
		"erase-user x --reason=":                "--reason is empty",
		"exprot":                                "unknown command",
	} {
		_, err := runAudit("", line)
		assert.ErrorContains(t, err, want, line)
	}
	server.Close()
	// Exit code 1 would say that the log was altered, or that the user is not in it.
	for _, line := range []string{"export", "verify", "erase-user u-1042"} {
		var remarks strings.Builder
		cmd := newAuditCommand()
		cmd.SetErr(&remarks)
		_, err := runAlone(cmd, "", strings.Fields(line+" --config governance.yaml")...)
		assert.Equal(t, exitUnreachable, err, line)
		assert.Contains(t, remarks.String(), "is `imdp governance` running?", line)
	}
}
