//go:build integration

package mcp_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/test/kit/backendtest"
)

func TestProgramThatHangsOnTheNewerHandshakeIsStartedAgain(t *testing.T) {
	t.Parallel()
	run := script(t, `if [ ! -f started ]; then touch started; exec cat 3>&1 >/dev/null; fi; `+
		greet+`echo '{"jsonrpc":"2.0","id":2,"result":`+done+`}'; read -r _`)
	assert.Equal(t, `{"n":1}`, backendtest.Data(t, backendtest.Open(t, run), `{}`))
}
