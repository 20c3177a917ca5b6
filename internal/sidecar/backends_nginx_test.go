//go:build integration

package sidecar_test

import (
	"io"
	"net/http"
	"testing"

	"imdp/internal/test/kit/a2aagent"
	"imdp/internal/test/kit/backendtest"
	"imdp/internal/test/kit/nginxtest"

	"github.com/stretchr/testify/assert"
)

func TestWorkThatNginxGaveUpOnIsInterrupted(t *testing.T) {
	slow := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	})
	crashes := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	eachWebBackend(t, func(t *testing.T, b webBackend) {
		for _, agent := range []http.Handler{slow, crashes} {
			front := nginxtest.Start(t, backendtest.Serve(t, withCard(agent)), "proxy_read_timeout 500ms;")
			backendtest.Interrupted(t, backendtest.Open(t, b.at(front)), `{}`)
		}
	})
}

func TestAnA2AAgentUnderAPrefixOfNginx(t *testing.T) {
	for name, kind := range a2aagent.AgentKinds {
		agent := backendtest.Serve(t, (&a2aagent.Executor{}).Handler(kind, a2aagent.DataAndText...))
		front := nginxtest.Start(t, agent, `if ($uri !~ ^/team/) { return 404; } rewrite ^/team(/.*)$ $1 break;`)
		runner := backendtest.Open(t, a2aagent.AgentAt(front+"/team"))
		assert.JSONEq(t, `{"n":1}`, backendtest.Data(t, runner, `{"n":1}`), name)
	}
}
