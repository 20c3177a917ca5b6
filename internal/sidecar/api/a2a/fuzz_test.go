package a2a

import (
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

func FuzzRequest(f *testing.F) {
	f.Add(`{"message":{"parts":[{"text":"a\u00e9"},{"data":{ }},{"text":""}]},"metadata":{"imdp/user_id":"u"}}`)
	f.Add(`{"message":{"parts":[{"text":" {\"n\":1e999}","mediaType":"application/json"},{"text":"b"}]}}`)
	f.Add(`{"tokens":{"n":NaN},"message":{"parts":[{"url":"x"}]}}`)
	f.Fuzz(func(t *testing.T, body string) {
		c := &call{isREST: true}
		if _, err := c.read([]byte(body)); err != nil {
			return
		}
		given, err := readContent(c.parts)
		if err != nil {
			return
		}
		value := given.text
		if given.data != nil {
			asDoubles(given.data)
			value, err = c.contextFrom(t.Context(), given)
		}
		valid := jsontext.Value(value).IsValid(protocol.JSONOptions, jsontext.AllowDuplicateNames(true))
		require.True(t, err != nil || valid, "%s", value)
	})
}

func FuzzPageToken(f *testing.F) {
	f.Add("12.1767225600000.del-1.2")
	f.Fuzz(func(t *testing.T, token string) {
		if p, refusal := parsePosition(token); refusal == nil && token != "" {
			require.Equal(t, token, p.token())
			require.GreaterOrEqual(t, p.window, int64(0))
		}
	})
}
