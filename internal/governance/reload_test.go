package governance

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/test/kit/filetest"
)

func TestABrokenConfigCanRemoveAnOperatorAndShutsNobodyElseOut(t *testing.T) {
	o := newOffice(t)
	breakConfig := func(from, to string) {
		t.Helper()
		filetest.Replace(t, o.path, from, to)
		o.Reload()
		require.NotEmpty(t, o.ReloadFailures())
	}
	status := func(name string) int {
		status, _ := o.as(name).call("GET /v1/whoami")
		return status
	}
	breakConfig("operators:", "apps: [{app_id: a, public_keys: [wrong], keys: [file:keys/a]}]\noperators:")
	breakConfig("- {name: admin", "# {name: admin")
	assert.Equal(t, http.StatusUnauthorized, status("admin"))

	for _, fault := range []struct{ from, to string }{
		{"operators:", "local: {token: file:keys/t}\noperaters:"},
		{"operators:", "operators: ["},
		{"keys/viewer", "nowhere"},
		{"token: file:keys/viewer", "token: file:keys/a"},
	} {
		breakConfig(fault.from, fault.to)
		assert.Equal(t, http.StatusOK, status("viewer"), fault.to)
		assert.Equal(t, http.StatusUnauthorized, status("a"), fault.to)
		filetest.Replace(t, o.path, fault.to, fault.from)
	}
}
