package faultproxy

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// echoServer counts the requests for /echo that arrive whole.
func echoServer(t *testing.T) (*httptest.Server, *atomic.Int64) {
	var whole atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if body, err := io.ReadAll(r.Body); err == nil && r.URL.Path == "/echo" {
			whole.Add(1)
			_, _ = w.Write(body)
		}
	}))
	t.Cleanup(server.Close)
	return server, &whole
}

func echoes(p *Proxy) bool {
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Post(p.URL+"/echo", "text/plain", strings.NewReader("hello"))
	if err != nil {
		return false
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	return err == nil && string(answer) == "hello"
}

func TestEachFaultDoesWhatItSays(t *testing.T) {
	for kind, want := range map[Kind]struct {
		arrivals int64
		answered bool
	}{
		Pass: {1, true}, DropRequest: {0, false}, DropAnswer: {1, false}, CutRequest: {0, false}, CutAnswer: {1, false},
		DelayRequest: {1, true}, DelayAnswer: {1, true}, Duplicate: {2, true}, Refuse: {0, false},
		ReplaceAnswer: {1, false},
	} {
		target, arrivals := echoServer(t)
		p := New(t, "/prefix", target.URL)
		p.SetPlan(Script("/echo", Fault{Kind: kind, Delay: time.Millisecond, Status: http.StatusBadGateway}))
		assert.Equal(t, want.answered, echoes(p), kind)
		require.Eventually(t, p.Idle, time.Minute, time.Millisecond)
		assert.Equal(t, want.arrivals, arrivals.Load(), kind)
		assert.True(t, echoes(p), "after the script of %q", kind)
	}
}

func TestReplicasTakeTurnsAndADeadOneIsPassedOver(t *testing.T) {
	first, firstGot := echoServer(t)
	second, secondGot := echoServer(t)
	p := New(t, "", first.URL, second.URL)
	for range 2 {
		require.True(t, echoes(p))
	}
	assert.Equal(t, [2]int64{1, 1}, [2]int64{firstGot.Load(), secondGot.Load()})
	first.Close()
	p.transport.CloseIdleConnections()
	for range 2 {
		assert.True(t, echoes(p))
	}
}

func TestOneSeedGivesOneSequence(t *testing.T) {
	draw := func(seed uint64) (faults []Fault) {
		for plan := Seeded(seed, 0.5, time.Second, Mixed...); len(faults) < 50; {
			faults = append(faults, plan("/"))
		}
		return faults
	}
	assert.Equal(t, draw(1), draw(1))
	assert.NotEqual(t, draw(1), draw(2))
}
