package e2e

import (
	"bufio"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/protocol/signing"
	"imdp/internal/test/kit/apitest"
	"imdp/internal/test/kit/project"
)

// inProtocolPage lists what the groups of a pattern match in docs/reference/protocol.md.
func inProtocolPage(t *testing.T, pattern string) [][]string {
	page, err := os.ReadFile(project.Path("docs/reference/protocol.md"))
	require.NoError(t, err)
	found := regexp.MustCompile(pattern).FindAllStringSubmatch(string(page), -1)
	require.NotEmpty(t, found, pattern)
	return found
}

func TestTheProtocolPagesWorkedExample(t *testing.T) {
	key := inProtocolPage(t, "With the key `(.+?)`")[0][1]
	blocks := inProtocolPage(t, "(?s)```(?:http|text)\n(.*?)\n```")
	require.Len(t, blocks, 4)
	head, body, _ := strings.Cut(blocks[0][1], "\n\n")
	request, err := http.ReadRequest(bufio.NewReader(strings.NewReader(head + "\n\n")))
	require.NoError(t, err)
	answer, err := http.ReadResponse(bufio.NewReader(strings.NewReader(blocks[2][1]+"\n\n")), request)
	require.NoError(t, err)
	defer answer.Body.Close()

	header := request.Header.Get
	byProduct := signing.Key(key).SignRequest(signing.Request{
		Kind:      protocol.TypeDelegate,
		Timestamp: header("X-AIGP-Timestamp"),
		Sender:    header("X-AIGP-App-Id"),
		Recipient: "researcher",
		RequestID: header("X-IMDP-Request-Id"),
		Depth:     header("X-IMDP-Delegation-Depth"),
	}, []byte(body))
	byHand := func(lines, body string) string {
		mac := hmac.New(sha256.New, []byte(key))
		mac.Write([]byte(lines + "\n" + body))
		return fmt.Sprintf("hmac-sha256=%x", mac.Sum(nil))
	}
	assert.Equal(t, header("X-AIGP-Signature"), byProduct.Header())
	assert.Equal(t, header("X-AIGP-Signature"), byHand(blocks[1][1], body))
	assert.Equal(t, answer.Header.Get("X-AIGP-Signature"),
		signing.Key(key).SignAnswer(byProduct, answer.StatusCode, nil).Header())
	assert.Equal(t, answer.Header.Get("X-AIGP-Signature"), byHand(blocks[3][1], ""))

	e := apitest.Exchange{
		Path:        request.URL.Path,
		Request:     request,
		RequestBody: []byte(body),
		Status:      answer.StatusCode,
		Header:      answer.Header,
	}
	assert.NoError(t, documentFor(e).CheckRequest(e))
	assert.NoError(t, documentFor(e).CheckAnswer(e))
}

func TestTheProtocolPageGivesEachCodesStatus(t *testing.T) {
	for _, row := range inProtocolPage(t, "(?m)^\\| `([A-Z_]+)` \\|(?: `[A-Z]+` \\|)? (\\d{3}) \\|") {
		assert.Equal(t, row[2], strconv.Itoa(httpx.StatusOf(&protocol.Error{Code: protocol.Code(row[1])})), row[1])
	}
}
