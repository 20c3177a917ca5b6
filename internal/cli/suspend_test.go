package cli

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAMistakeInAnActionsFlagsSendsNothing(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("%s %s was called", r.Method, r.URL)
	}))
	defer server.Close()
	t.Setenv("IMDP_URL", server.URL)
	t.Setenv("IMDP_TOKEN", "any")
	for want, args := range map[string][]string{
		"say what to suspend":       {"suspend"},
		"either --all, or":          {"suspend", "--all", "--app", "a"},
		"--app is empty":            {"suspend", "--app", "", "--user", "u"},
		"only once":                 {"suspend", "--app", "a", "--app", "b"},
		"--for must be":             {"suspend", "--all", "--for", "0"},
		"give --tokens":             {"usage", "correct", exampleID, "--tokens", "1,200"},
		"--sender is for a sidecar": {"cancel", exampleID, "--sender", "a"},
	} {
		var remarks bytes.Buffer
		root := newRootCommand()
		root.SetErr(&remarks)
		root.SetArgs(append(args, "--reason", "r"))
		err := root.ExecuteContext(t.Context())
		assert.Error(t, err, "%q", args)
		assert.Contains(t, fmt.Sprint(&remarks, err), want)
	}
}
