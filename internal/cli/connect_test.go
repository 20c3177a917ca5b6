package cli

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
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
	const url = "http://127.0.0.1:3"
	byFlag := "http://127.0.0.1:1 " + filetest.Secret("flag")
	byVariable := "http://127.0.0.1:2 " + filetest.Secret("variable")
	for name, c := range map[string]struct {
		args                     []string
		config, url, token, want string
	}{
		"the flag wins":             {[]string{"-c", "flag.yaml"}, "variable.yaml", url, "task", byFlag},
		"a task's token comes next": {nil, "variable.yaml", url + "/", "task\n", url + " task"},
		"then IMDP_CONFIG":          {nil, "variable.yaml", "", "", byVariable},
		"nothing":                   {want: "say which server to ask"},
		"a token alone":             {nil, "variable.yaml", "", "task", "IMDP_URL is not"},
		"a URL alone":               {nil, "variable.yaml", url, "", "IMDP_TOKEN is not"},
		"no scheme":                 {nil, "", "127.0.0.1:3", "task", "IMDP_URL must be"},
		"two lines":                 {nil, "", url, "a\nb", "must be one line"},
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
	local := "local: {listen: '" + server.Listener.Addr().String() + "', token: 'file:keys/a', tls: {cert: ca.pem}}\n"

	trusting := filetest.Write(t, ".", "a.yaml", local+"tls: {ca: ca.pem}")
	out, err := runAlone(newListCommand(), "", "--json", "-c", trusting)
	require.NoError(t, err)
	assert.JSONEq(t, `{"delegations": []}`, out)

	_, err = runAlone(newListCommand(), "", "-c", filetest.Write(t, ".", "a.yaml", local))
	assert.ErrorIs(t, err, exitUnreachable)
}
