package httpx

import (
	"fmt"
	"io"
	"net"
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

// bodyServer answers with the length of each body. A request to /hold sends on holding, and then keeps its body
// until release is closed.
type bodyServer struct {
	*httptest.Server
	t                *testing.T
	bodies           *Bodies
	holding, release chan struct{}
}

func serveBodies(t *testing.T, readTimeout time.Duration) *bodyServer {
	s := &bodyServer{t: t, holding: make(chan struct{}), release: make(chan struct{})}
	s.bodies = NewBodies(testLimit, testLimit, readTimeout, func(string) {})
	log := zerolog.Nop()
	s.Server = httptest.NewServer(Handle(&log, func(w http.ResponseWriter, r *http.Request) error {
		return s.bodies.Use(w, r, func(body []byte) error {
			if r.URL.Path == "/hold" {
				s.holding <- struct{}{}
				<-s.release
			}
			fmt.Fprint(w, len(body))
			return nil
		})
	}))
	t.Cleanup(s.Close)
	return s
}

func (s *bodyServer) post(path string, size int, chunked bool) (int, string) {
	var body io.Reader = strings.NewReader(strings.Repeat("x", size))
	if chunked {
		body = io.MultiReader(body)
	}
	response, err := s.Client().Post(s.URL+path, JSON, body)
	require.NoError(s.t, err)
	answer, err := ReadAnswer(response, testLimit)
	require.NoError(s.t, err)
	return response.StatusCode, string(answer)
}

func TestBodiesUpToTheLimitArriveWhole(t *testing.T) {
	s := serveBodies(t, time.Minute)
	for _, chunked := range []bool{false, true} {
		for _, size := range []int{0, 1, smallBody, smallBody + 1, smallBody + 2, testLimit} {
			_, answer := s.post("/", size, chunked)
			assert.Equal(t, fmt.Sprint(size), answer)
		}
		status, answer := s.post("/", testLimit+1, chunked)
		assert.Equal(t, http.StatusRequestEntityTooLarge, status)
		assert.Contains(t, answer, "limits.max_body (1.0 MiB)")
	}
}

func TestLargeBodiesDoNotHoldUpSmallOnes(t *testing.T) {
	s := serveBodies(t, time.Second)
	// The first body fills the budget, and the second is the one that may exceed it.
	var holders sync.WaitGroup
	for range 2 {
		holders.Go(func() { s.post("/hold", testLimit, false) })
		<-s.holding
	}
	status, answer := s.post("/", testLimit, false)
	assert.Equal(t, http.StatusTooManyRequests, status)
	assert.Contains(t, answer, "limits.bytes_in_flight")
	status, _ = s.post("/", 100, true)
	assert.Equal(t, http.StatusOK, status)
	close(s.release)
	holders.Wait()
	status, _ = s.post("/", testLimit, false)
	assert.Equal(t, http.StatusOK, status)
}

// stall announces a body, sends part of it, and returns once the server has begun to read it.
func stall(t *testing.T, url string, announced, sent int) net.Conn {
	conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n", announced)
	_, err = io.ReadFull(conn, make([]byte, len("HTTP/1.1 100 Continue\r\n\r\n")))
	require.NoError(t, err)
	_, err = conn.Write(make([]byte, sent))
	require.NoError(t, err)
	return conn
}

func TestStalledBodiesMakeWayForOthers(t *testing.T) {
	s := serveBodies(t, time.Minute)
	for range 20 {
		stall(t, s.URL, testLimit, 0)
	}
	assert.Zero(t, s.bodies.large.inUse(), "an announced length takes no room")

	// Two bodies fill the budget and the room beyond it.
	answers := make(chan []byte, 2)
	for n := int64(1); n <= 2; n++ {
		conn := stall(t, s.URL, testLimit, testLimit-1)
		go func() {
			answer, _ := io.ReadAll(conn)
			answers <- answer
		}()
		arrived := func() bool { return s.bodies.large.inUse() > n*(testLimit-smallBody) }
		require.Eventually(t, arrived, 30*time.Second, time.Millisecond)
	}
	status, _ := s.post("/", testLimit, false)
	assert.Equal(t, http.StatusOK, status)
	assert.Contains(t, string(<-answers), "too slow while limits.bytes_in_flight was full")
}
