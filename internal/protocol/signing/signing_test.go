package signing

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

func TestVectors(t *testing.T) {
	data, err := os.ReadFile("testdata/vectors.json")
	require.NoError(t, err)
	var vectors []struct {
		Key       string               `json:"key"`
		Kind      protocol.MessageType `json:"kind"`
		Timestamp string               `json:"timestamp"`
		Sender    string               `json:"sender"`
		Recipient string               `json:"recipient"`
		RequestID string               `json:"request_id"`
		Depth     string               `json:"depth"`
		Body      string               `json:"body"`
		Signature string               `json:"signature"`
		Response  struct {
			Status    int    `json:"status"`
			Body      string `json:"body"`
			Signature string `json:"signature"`
		} `json:"response"`
	}
	require.Nil(t, protocol.Unmarshal(data, &vectors))
	require.Len(t, vectors, 3)
	for _, v := range vectors {
		key := Key(v.Key)
		request := Request{v.Kind, v.Timestamp, v.Sender, v.Recipient, v.RequestID, v.Depth}
		signature := key.SignRequest(request, []byte(v.Body))
		assert.Equal(t, "hmac-sha256="+v.Signature, signature.Header())
		// An answer is signed over the request's signature in lower case, however that was sent.
		upperCase, err := ParseSignature("hmac-sha256=" + strings.ToUpper(v.Signature))
		require.NoError(t, err)
		answerSignature := key.SignAnswer(upperCase, v.Response.Status, []byte(v.Response.Body))
		assert.Equal(t, "hmac-sha256="+v.Response.Signature, answerSignature.Header())
	}
}

func TestTimestampForms(t *testing.T) {
	want := time.Date(2026, 5, 4, 10, 0, 0, 0, time.UTC)
	for _, form := range []string{
		"2026-05-04T10:00:00Z", "2026-05-04T10:00:00", "2026-05-04T10:00:00.189505",
		"2026-05-04T12:00:00.189505+02:00", "2026-05-04T12:00:00+0200", "2026-05-04T07:00:00-03",
		"2026-05-04T10:00:00,5Z", "20260504T100000Z", Timestamp(want),
	} {
		got, err := ParseTimestamp(form)
		require.NoError(t, err, form)
		assert.True(t, want.Equal(got.Truncate(time.Second)), form)
	}
	for _, form := range []string{"", "1777888800", "2026-05-04", "Mon, 04 May 2026 10:00:00 GMT"} {
		_, err := ParseTimestamp(form)
		assert.Error(t, err, form)
	}
}

func TestFreshness(t *testing.T) {
	now := time.Now()
	assert.NoError(t, CheckFresh(now.Add(MaxSkew), now))
	assert.NoError(t, CheckFresh(now.Add(-MaxSkew), now))
	assert.ErrorContains(t, CheckFresh(now.Add(MaxSkew+time.Second), now), "5m1s ahead")
	assert.ErrorContains(t, CheckFresh(now.Add(-MaxSkew-time.Second), now), "5m1s behind")
}

func FuzzParseSignature(f *testing.F) {
	for _, seed := range []string{
		"", prefix, prefix + strings.Repeat("aB", 32), prefix + strings.Repeat("g", 64), strings.Repeat("0", 64),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, header string) {
		if signature, err := ParseSignature(header); err == nil {
			assert.Equal(t, strings.ToLower(header), signature.Header())
		}
	})
}

func FuzzParseTimestamp(f *testing.F) {
	for _, seed := range []string{
		"2026-05-04T10:00:00Z", "0000-01-01T00:00:00-23:59", "9999-12-31T23:59:59.999999999",
		"20260504T100000+0200", "x",
	} {
		f.Add(seed)
	}
	now := time.Date(2026, 5, 4, 10, 0, 0, 0, time.UTC)
	f.Fuzz(func(t *testing.T, header string) {
		parsed, err := ParseTimestamp(header)
		if err != nil {
			return
		}
		// Far dates overflow a Duration, and must not come out as fresh.
		within := !parsed.Before(now.Add(-MaxSkew)) && !parsed.After(now.Add(MaxSkew))
		assert.Equal(t, within, CheckFresh(parsed, now) == nil)
	})
}
