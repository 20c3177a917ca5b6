package httpx

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testLimit = 1 << 20

// serveBodies answers with each body's length. A request to /hold keeps its body until release is closed.
func serveBodies(
	t *testing.T,
	holding chan<- struct{},
	release <-chan struct{},
) func(path string, size int, chunked bool) (int, string) {
	bodies, log := NewBodies(testLimit, testLimit, time.Second, func(string) {}), zerolog.Nop()
	server := httptest.NewServer(Handle(&log, func(w http.ResponseWriter, r *http.Request) error {
		return bodies.Use(w, r, func(body []byte) error {
			if r.URL.Path == "/hold" {
				holding <- struct{}{}
				<-release
			}
			fmt.Fprint(w, len(body))
			return nil
		})
	}))
	t.Cleanup(server.Close)
	return func(path string, size int, chunked bool) (int, string) {
		var body io.Reader = strings.NewReader(strings.Repeat("x", size))
		if chunked {
			body = io.MultiReader(body)
		}
		response, err := server.Client().Post(server.URL+path, JSON, body)
		require.NoError(t, err)
		answer, err := ReadAnswer(response, testLimit)
		require.NoError(t, err)
		return response.StatusCode, string(answer)
	}
}

func TestBodiesUpToTheLimitArriveWhole(t *testing.T) {
	post := serveBodies(t, nil, nil)
	for _, chunked := range []bool{false, true} {
		for _, size := range []int{0, 1, smallBody, smallBody + 1, smallBody + 2, testLimit} {
			_, answer := post("/", size, chunked)
			assert.Equal(t, fmt.Sprint(size), answer)
		}
		status, answer := post("/", testLimit+1, chunked)
		assert.Equal(t, http.StatusRequestEntityTooLarge, status)
		assert.Contains(t, answer, "limits.max_body (1.0 MiB)")
	}
}

func TestLargeBodiesDoNotHoldUpSmallOnes(t *testing.T) {
	holding, release := make(chan struct{}), make(chan struct{})
	post := serveBodies(t, holding, release)
	// The first body fills the budget, and the second is the one that may exceed it.
	var holders sync.WaitGroup
	for range 2 {
		holders.Go(func() { post("/hold", testLimit, false) })
		<-holding
	}
	status, answer := post("/", testLimit, false)
	assert.Equal(t, http.StatusTooManyRequests, status)
	assert.Contains(t, answer, "limits.bytes_in_flight")
	status, _ = post("/", 100, true)
	assert.Equal(t, http.StatusOK, status)
	close(release)
	holders.Wait()
	status, _ = post("/", testLimit, false)
	assert.Equal(t, http.StatusOK, status)
}

func TestRetryAfter(t *testing.T) {
	for value, want := range map[string]time.Duration{"": 0, "soon": 0, "-1": 0, "3": 3 * time.Second, "999999": maxRetryAfter, "Mon, 04 May 2020 10:00:00 GMT": 0} {
		assert.Equal(t, want, RetryAfter(http.Header{"Retry-After": {value}}), value)
	}
}
