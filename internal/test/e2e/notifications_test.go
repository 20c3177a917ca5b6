package e2e

import (
	"crypto/tls"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/project"
)

const notificationsGuide = "docs/guides/notifications.md"

// webhookPost is a notification as its receiver got it.
type webhookPost struct {
	id, body string
	Type     protocol.EventType
	Text     string
	Data     map[string]json.RawMessage
}

// assertDocumented checks that the guide lists each field of the event's data.
func (p webhookPost) assertDocumented(t *testing.T, guide string) {
	row := regexp.MustCompile("(?m)^\\| `" + string(p.Type) + "`.*").FindString(guide)
	for name := range p.Data {
		assert.Contains(t, row, "`"+name+"`")
	}
}

func TestNotificationsOutliveAFailingReceiverAndACrash(t *testing.T) {
	t.Parallel()
	certificates := t.TempDir()
	certify(t, certificates, "receiver", certify(t, certificates, "ca", nil, "127.0.0.1"), "127.0.0.1")
	certificate, err := tls.LoadX509KeyPair(
		filepath.Join(certificates, "receiver.pem"), filepath.Join(certificates, "receiver.key"))
	require.NoError(t, err)
	m := meshtest.Start(t, meshtest.Spec{
		Env: []string{"IMDP_TLS_CA=" + filepath.Join(certificates, "ca.pem")},
		Apps: []meshtest.App{
			{ID: "triage"},
			{ID: "refunds", Capabilities: meshtest.Capability("refund", "facts: {order: /input/order}")},
		},
		Policy: strings.Replace(meshtest.AllowAll, `["*"]}`, `["*"], approval: {by: [finance]}}`, 1),
	})
	guide := filetest.Read(t, project.Path(notificationsGuide))
	example := func(language string) string {
		return regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindStringSubmatch(guide)[1]
	}
	require.NoError(t, os.MkdirAll(filepath.Join(m.Dir, "keys"), 0o700))
	runBlock(t, notificationsGuide, "Add a receiver", 0, m.Dir)
	verifier, err := standardwebhooks.NewWebhook(
		strings.TrimSpace(filetest.Read(t, filepath.Join(m.Dir, "keys/chat.secret"))))
	require.NoError(t, err)

	var up atomic.Bool
	refused, taken := make(chan webhookPost, 100), make(chan webhookPost, 100)
	receiver := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			return // The sender was killed.
		}
		assert.NoError(t, verifier.Verify(body, r.Header))
		assert.Equal(t, "/hooks/hunter2", r.URL.Path)
		post := webhookPost{id: r.Header.Get("Webhook-Id"), body: string(body)}
		assert.NoError(t, json.Unmarshal(body, &post))
		if up.Load() {
			taken <- post
			return
		}
		http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		refused <- post
	}))
	receiver.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	receiver.StartTLS()
	t.Cleanup(receiver.Close)
	m.Write("keys/chat.url", receiver.URL+"/hooks/hunter2\n")
	triage := m.Node("triage")
	for _, n := range []*meshtest.Node{m.Governance, triage} {
		m.Write(filepath.Base(n.Config), filetest.Read(t, n.Config)+"\n"+example("yaml"))
		n.Reload()
	}

	// afterCrash lets the receiver take a notification only once its sender has been killed and started again.
	afterCrash := func(n *meshtest.Node, event protocol.EventType) (post webhookPost) {
		var first webhookPost
		for first.Type != event {
			first = meshtest.Receive(t, "a first try", refused)
		}
		n.AwaitLog("notify[0]: answered 307")
		n.Kill()
		up.Store(true)
		n.Start()
		for post.Type != event {
			post = meshtest.Receive(t, "the notification", taken)
		}
		n.AwaitMetric(`imdp_owed_messages{kind="NOTIFICATION"} 0`)
		up.Store(false)
		assert.Equal(t, first, post)
		post.assertDocumented(t, guide)
		assert.NotContains(t, post.body, "private")
		assert.NotContains(t, n.Log(), "hunter2")
		return post
	}
	request := meshtest.Request("refund", `{"order": "private-order"}`)
	request.UserID = "private-user"
	d := m.Begin(triage.Client, request)
	asked := afterCrash(m.Governance, protocol.EventApprovalRequested)
	page := m.Governance.Client.URL + "/console/approval?id=" + strings.Trim(string(asked.Data["approval_id"]), `"`)
	assert.Regexp(t, "^`triage` asks `refunds` for `refund`, which needs approval by `finance` before .* UTC: "+
		regexp.QuoteMeta(page)+"$", asked.Text)
	assert.JSONEq(t, `["finance"]`, string(asked.Data["groups"]))

	m.AssertStatus(http.StatusOK, triage.Client, "POST /v1/delegations/"+string(d.DelegationID)+"/cancel", "")
	ended := afterCrash(triage, protocol.EventDelegationEnded)
	assert.Equal(t, "Delegation `"+string(d.DelegationID)+"` of `refund` from `triage` to `refunds` "+
		"ended FAILED: `CANCELLED`", ended.Text)
	var shown webhookPost
	require.NoError(t, json.Unmarshal([]byte(example("json")), &shown))
	assert.Subset(t, slices.Collect(maps.Keys(ended.Data)), slices.Collect(maps.Keys(shown.Data)))
}
