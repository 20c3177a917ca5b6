package e2e

import (
	"bufio"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/oauth2-proxy/mockoidc"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/issuertest"
	"imdp/internal/test/kit/meshtest"
	"imdp/internal/test/kit/project"
)

// guideYAML returns the first YAML block of the guide to verified users that begins with the given key.
func guideYAML(t *testing.T, key string) string {
	_, rest, found := strings.Cut(filetest.Read(t, project.Path("docs/guides/users.md")), "```yaml\n"+key+":")
	require.True(t, found)
	block, _, _ := strings.Cut(rest, "```")
	return key + ":" + block
}

func TestAUserIsVerifiedThroughEveryFaceAndTheTokenGoesNowhereElse(t *testing.T) {
	t.Parallel()
	issuer, err := mockoidc.Run()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, issuer.Shutdown()) })
	keyID, err := issuer.Keypair.KeyID()
	require.NoError(t, err)
	// seen collects all that any party shows or is sent.
	var seen, signatures []string
	tokenFor := func(subject, group string, life time.Duration) protocol.UserToken {
		claims := issuertest.Claims{
			"iss": issuer.Issuer(), "aud": "imdp", "sub": subject, "groups": []string{group},
			"exp": time.Now().Add(life).Unix(),
		}
		key := jose.JSONWebKey{KeyID: keyID, Key: issuer.Keypair.PrivateKey}
		token := issuertest.Sign(jose.RS256, key, protocol.Marshal(claims))
		signatures = append(signatures, string(token[len(token)-40:]))
		return token
	}
	asking := func(capability string, token protocol.UserToken) *agentapi.Request {
		request := meshtest.RequestTo("b", capability)
		request.UserToken = token
		return request
	}
	buyer := tokenFor("buyer", "support", time.Hour)
	m := meshtest.Start(t, meshtest.Spec{
		Apps:       []meshtest.App{{ID: "a"}, meshtest.Offering("b", "work", "echo"), meshtest.Offering("c", "refund")},
		Governance: strings.Replace(guideYAML(t, "users"), "https://id.internal", issuer.Issuer(), 1),
		Policy:     guideYAML(t, "deny") + meshtest.AllowAll,
		Env:        []string{"IMDP_LOG_LEVEL=debug"},
	})
	a := m.Node("a")
	m.Write("buyer.jwt", string(buyer)+"\n")
	tokenFile := filepath.Join(m.Dir, "buyer.jwt")
	imdp := func(args ...string) *exec.Cmd { return exec.CommandContext(t.Context(), meshtest.Binary(t), args...) }
	output := func(t *testing.T, cmd *exec.Cmd) string {
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		seen = append(seen, string(out))
		return string(out)
	}
	const toolCall = `{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"echo","arguments":{"input":{}}}}`

	m.Run(t, "the user and the claims hold down the chain", func(t *testing.T, m *meshtest.Mesh) {
		parent := m.Hold(a.Client, asking("work", buyer))
		child := m.Hold(parent.Client, meshtest.RequestTo("c", "refund"))
		for _, call := range []*meshtest.Call{child, parent} {
			assert.Equal(t, "buyer", call.Governance.UserID)
			assert.True(t, call.Governance.UserVerified)
			seen = append(seen, string(call.Body), fmt.Sprint(call.Request.Header))
		}
		m.Finish(parent.Client, child, `{"data": 1}`)
		m.Finish(a.Client, parent, `{"data": 1}`)
		seen = append(seen, m.Send(a.Client, "GET /v1/delegations/"+string(parent.DelegationID), "").String())

		parent = m.Hold(a.Client, asking("work", tokenFor("guest", "sales", time.Hour)))
		denied := m.RequireRejected(parent.Client, meshtest.RequestTo("c", "refund"), protocol.CodeGovernanceDenied)
		assert.Equal(t, protocol.ReasonDenyRule, denied.Error.ReasonCode)
		m.Finish(a.Client, parent, `{"data": 1}`)
	})
	m.Run(t, "a token that is missing or expired is denied", func(t *testing.T, m *meshtest.Mesh) {
		for token, want := range map[protocol.UserToken]protocol.ReasonCode{
			"": protocol.ReasonUserRequired, tokenFor("buyer", "support", -time.Hour): protocol.ReasonUserToken,
		} {
			denied := m.RequireRejected(a.Client, asking("echo", token), protocol.CodeGovernanceDenied)
			assert.Equal(t, want, denied.Error.ReasonCode)
			seen = append(seen, denied.Error.Message)
		}
	})
	// users.required is on, so work that succeeds had its token.
	m.Run(t, "imdp delegate", func(t *testing.T, m *meshtest.Mesh) {
		m.Write("context.json", `{"input": {}}`)
		contextFile := filepath.Join(m.Dir, "context.json")
		args := []string{"delegate", "echo", "-c", a.Config, "--context", contextFile, "--json"}
		assert.Contains(t, output(t, imdp(append(args, "--user-token-file", tokenFile, "--dry-run")...)),
			`"user_id":"buyer","user_verified":true`)

		first := output(t, imdp(append(args, "--user-token-file", tokenFile, "--idempotency-key", "k")...))
		refreshed := imdp(append(args, "--idempotency-key", "k")...)
		refreshed.Env = append(os.Environ(), "IMDP_USER_TOKEN="+string(tokenFor("buyer", "support", 2*time.Hour)))
		assert.Equal(t, first, output(t, refreshed))
	})
	m.Run(t, "MCP", func(t *testing.T, m *meshtest.Mesh) {
		inMeta := strings.Replace(toolCall, `"name"`, `"_meta":{"imdp/user_token":"`+string(buyer)+`"},"name"`, 1)
		for _, answer := range []meshtest.Response{
			m.Send(a.Client, "POST /mcp", toolCall, agentapi.HeaderUserToken, string(buyer)),
			m.Send(a.Client, "POST /mcp", inMeta),
		} {
			require.Equal(t, http.StatusOK, answer.Status)
			assert.Contains(t, answer.String(), "SUCCESS")
			seen = append(seen, answer.String())
		}

		cmd := imdp("mcp", "-c", a.Config, "--user-token-file", tokenFile)
		in, err := cmd.StdinPipe()
		require.NoError(t, err)
		out, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		lines := bufio.NewScanner(out)
		exchange := func(message string) string {
			fmt.Fprintln(in, message)
			for lines.Scan() && !strings.Contains(lines.Text(), `"id":`) {
			}
			seen = append(seen, lines.Text())
			return lines.Text()
		}
		exchange(`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18"}}`)
		assert.Contains(t, exchange(toolCall), "SUCCESS")
		m.Write("buyer.jwt", string(tokenFor("buyer", "support", -time.Minute)))
		assert.Contains(t, exchange(strings.Replace(toolCall, `"id":2`, `"id":3`, 1)), "has expired")
		require.NoError(t, in.Close())
		require.NoError(t, cmd.Wait())
	})
	m.Run(t, "the token survives kill -9", func(t *testing.T, m *meshtest.Mesh) {
		m.Governance.Kill()
		d := m.Begin(a.Client, asking("echo", buyer))
		a.Kill()
		m.Governance.Start()
		a.Start()
		m.AwaitEnd(a.Client, d.DelegationID, protocol.StatusSuccess, "")
	})

	export := output(t, imdp("audit", "export", "-c", m.Governance.Config))
	assert.Contains(t, export, `"user_verified":true`)
	assert.Contains(t, output(t, imdp("usage", "--by", "user", "-c", m.Governance.Config)), "VERIFIED_TOKENS")
	assert.Contains(t, consoleHome(t, m), ">verified<")
	require.NoError(t, os.Remove(tokenFile))
	require.NoError(t, filepath.WalkDir(m.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			seen = append(seen, path+"\n"+filetest.Read(t, path))
		}
		return err
	}))
	for _, text := range seen {
		for _, signature := range signatures {
			assert.False(t, strings.Contains(text, signature), "a token is in %.100q", text)
		}
	}
}
