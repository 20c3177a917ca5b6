package bench

import (
	"bufio"
	"bytes"
	"cmp"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"imdp/internal/platform/httpx"
	"imdp/internal/test/kit/meshtest"
)

// client is one keep-alive connection. It has no goroutines and parses no JSON,
// so that it takes little of the cores that it shares with what it measures.
type client struct {
	address, token string
	conn           net.Conn
	reader         *bufio.Reader
	head, want     []byte
	answer         bytes.Buffer
}

// refusal is an answer that says the system is overloaded.
type refusal struct {
	retryAfter time.Duration
	answer     string
}

func (r *refusal) Error() string { return "refused: " + r.answer }

func (c *client) close() {
	if c.conn != nil {
		c.conn.Close()
		c.conn = nil
	}
}

// call returns the body of a 2xx answer, which is valid until the next call.
func (c *client) call(method, path string, body ...[]byte) (_ []byte, err error) {
	if c.conn == nil {
		if c.conn, err = net.Dial("tcp", c.address); err != nil {
			return nil, err
		}
		c.reader = bufio.NewReader(c.conn)
	}
	length := 0
	for _, part := range body {
		length += len(part)
	}
	const head = "%s %s HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\nContent-Type: application/json\r\n" +
		"Accept: application/json, text/event-stream\r\nA2A-Version: 1.0\r\nContent-Length: %d\r\n\r\n"
	c.head = fmt.Appendf(c.head[:0], head, method, path, c.address, c.token, length)
	_ = c.conn.SetDeadline(time.Now().Add(3 * meshtest.Patience))
	request := append(net.Buffers{c.head}, body...)
	// A server may refuse before it has read the body. The write then fails, but the answer can be read.
	_, unsent := request.WriteTo(c.conn)
	response, err := http.ReadResponse(c.reader, nil)
	if err == nil {
		c.answer.Reset()
		_, err = c.answer.ReadFrom(response.Body)
	}
	if err != nil || unsent != nil || response.Close {
		c.close()
	}
	answer := c.answer.Bytes()
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s %s: %w", method, path, cmp.Or(unsent, err))
	case response.StatusCode == http.StatusTooManyRequests:
		return nil, &refusal{httpx.RetryAfter(response.Header), string(answer)}
	case response.StatusCode/100 != 2:
		return nil, fmt.Errorf("%s %s answered %d: %.600s", method, path, response.StatusCode, answer)
	}
	return answer, nil
}

// A job does one piece of work and checks its answer. No two jobs have the same stamp.
type job func(c *client, stamp []byte) error

// stampMark is the placeholder for a stamp. Both have the same length.
const stampMark = "############"

func stampOf(n int64) []byte { return fmt.Appendf(nil, "%0*d", len(stampMark), n) }

// template is text with one place for a stamp.
type template struct{ before, after []byte }

func newTemplate(text string) template {
	before, after, _ := strings.Cut(text, stampMark)
	return template{[]byte(before), []byte(after)}
}

func (t template) with(stamp []byte) [][]byte { return [][]byte{t.before, stamp, t.after} }

// expectation is what a right answer must contain: the system's success status, and the result with the job's stamp.
type expectation struct {
	success []byte
	result  template
}

func expect(success, result string) expectation {
	return expectation{[]byte(success), newTemplate(result)}
}

func (e expectation) check(c *client, answer, stamp []byte) error {
	c.want = append(append(append(c.want[:0], e.result.before...), stamp...), e.result.after...)
	if bytes.Contains(answer, e.success) && bytes.Contains(answer, c.want) {
		return nil
	}
	// A delegate's refusal comes back as a delegation that has ended.
	if bytes.Contains(answer, []byte(`"code":"OVERLOADED"`)) {
		return &refusal{time.Second, fmt.Sprintf("%.600s", answer)}
	}
	return fmt.Errorf("job %s got a wrong answer: %.900s", stamp, answer)
}

// post is the job of one request.
func post(path, body string, e expectation) job {
	request := newTemplate(body)
	return func(c *client, stamp []byte) error {
		answer, err := c.call(http.MethodPost, path, request.with(stamp)...)
		if err != nil {
			return err
		}
		return e.check(c, answer, stamp)
	}
}

// get is the job of reading a path, whose answer must hold want.
func get(path, want string) job {
	return func(c *client, _ []byte) error {
		answer, err := c.call(http.MethodGet, path)
		return holds(answer, want, err)
	}
}

// holds returns err, or else an error unless want is in the answer.
func holds(answer []byte, want string, err error) error {
	if err == nil && !bytes.Contains(answer, []byte(want)) {
		err = fmt.Errorf("the answer lacks %s: %.600s", want, answer)
	}
	return err
}

const kib, mib = 1 << 10, 1 << 20

// text is a JSON string of size characters, which starts with the stamp.
func text(size int) string {
	const words = " the quick brown fox jumps over the lazy dog"
	return `"` + (stampMark + strings.Repeat(words, size/len(words)+1))[:size] + `"`
}

// echoContext is the context of an echo.
func echoContext(size int) string { return `{"input":{"text":` + text(size) + `}}` }
