package cli

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/ports"
)

func TestAddTakesEachWayToNameAnAgent(t *testing.T) {
	t.Chdir(t.TempDir())
	_, err := runAlone(newInitCommand(), "", ".", "a", "--base-port", strconv.Itoa(ports.Reserve(t, 12)))
	require.NoError(t, err)
	locked := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer locked.Close()
	for _, test := range []struct {
		args []string
		want string
	}{
		{[]string{"--mcp", locked.URL}, "401"},
		{[]string{"--mcp=" + locked.URL}, "401"},
		{[]string{"--a2a=" + locked.URL}, "401"},
		{[]string{"--mcp", "--only", "x", "--", "sh", "-c", "exit 3"}, "status 3"},
		{[]string{"--mcp"}, "name one agent"},
		{[]string{"--mcp", "./server"}, "--mcp -- COMMAND"},
		{[]string{"--mcp=" + locked.URL, "--", "sh"}, "name one agent"},
		{[]string{"--mcp", locked.URL, "--a2a", locked.URL}, "name one agent"},
	} {
		_, err := runAlone(newAddCommand(), "", append([]string{"--config", "a.yaml"}, test.args...)...)
		assert.ErrorContains(t, err, test.want, test.args)
	}
}
