package cli

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/filetest"
)

func TestWhichServerIsAsked(t *testing.T) {
	t.Chdir(t.TempDir())
	filetest.Write(t, ".", "flag.yaml", "local: {listen: '127.0.0.1:1', token: 'file:keys/flag'}")
	filetest.Write(t, ".", "variable.yaml", "local: {listen: '127.0.0.1:2', token: 'file:keys/variable'}")
	filetest.Write(t, ".", "serving.yaml", "local: {listen: '127.0.0.1:2'}")
	for name, c := range map[string]struct {
		args                     []string
		config, url, token, want string
	}{
		"the flag wins":             {[]string{"-c", "flag.yaml"}, "variable.yaml", "http://127.0.0.1:3", "task", "http://127.0.0.1:1 " + filetest.Secret("flag")},
		"a task's token comes next": {nil, "variable.yaml", "http://127.0.0.1:3/", "task\n", "http://127.0.0.1:3 task"},
		"then IMDP_CONFIG":          {nil, "variable.yaml", "", "", "http://127.0.0.1:2 " + filetest.Secret("variable")},
		"nothing":                   {want: "say which server to ask"},
		"a token alone":             {nil, "variable.yaml", "", "task", "IMDP_URL is not"},
		"a URL alone":               {nil, "variable.yaml", "http://127.0.0.1:3", "", "IMDP_TOKEN is not"},
		"no scheme":                 {nil, "", "127.0.0.1:3", "task", "IMDP_URL must be"},
		"two lines":                 {nil, "", "http://127.0.0.1:3", "a\nb", "must be one line"},
		"an empty flag":             {[]string{"--config="}, "variable.yaml", "", "", "--config is empty"},
		"a config with no token":    {nil, "serving.yaml", "", "", "has no local.token"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("IMDP_CONFIG", c.config)
			t.Setenv("IMDP_URL", c.url)
			t.Setenv("IMDP_TOKEN", c.token)
			cmd := &cobra.Command{}
			connection := addConnection(cmd)
			require.NoError(t, cmd.ParseFlags(c.args))
			if client, err := connection.client(); err != nil {
				assert.ErrorContains(t, err, c.want)
			} else {
				assert.Equal(t, c.want, client.URL+" "+client.Token)
			}
		})
	}
}

func TestTheConfigsCAIsTrusted(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Connection", "close")
		_, _ = w.Write([]byte(`{"delegations": []}`))
	}))
	defer server.Close()
	t.Chdir(t.TempDir())
	filetest.Write(t, ".", "ca.pem",
		string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	local := "local: {listen: '" + strings.TrimPrefix(
		server.URL,
		"https://",
	) + "', token: 'file:keys/a', tls: {cert: ca.pem}}\n"

	out, err := runAlone(
		newListCommand(),
		"",
		"--json",
		"-c",
		filetest.Write(t, ".", "a.yaml", local+"tls: {ca: ca.pem}"),
	)
	require.NoError(t, err)
	assert.JSONEq(t, `{"delegations": []}`, out)

	_, err = runAlone(newListCommand(), "", "-c", filetest.Write(t, ".", "a.yaml", local))
	assert.ErrorIs(t, err, exitUnreachable)
}
