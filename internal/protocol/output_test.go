package protocol

import (
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
)

func FuzzOutput(f *testing.F) {
	const envelope = `{"protocol_version":"1","message_type":"OUTPUT","streams":[{"delegation_id":"d",`
	for _, stream := range []string{
		`"after":{"attempt":1,"offset":2},"pieces":[{"attempt":1,"text":"aéb"},{"attempt":2}]`,
		`"after":{"attempt":1},"pieces":[{"attempt":1,"offset":-1,"text":"ab"}]`,
		`"pieces":[{"attempt":1,"offset":9223372036854775807,"text":"\ud800"}]`,
	} {
		f.Add([]byte(envelope + stream + `}]}`))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		var m Output
		if First(Unmarshal(body, &m), m.Validate()) != nil {
			return
		}
		for _, stream := range m.Streams {
			for _, piece := range stream.Pieces {
				if rest, isNew := piece.After(stream.After); isNew {
					assert.True(t, utf8.ValidString(rest.Text))
					assert.False(t, rest.Before(stream.After))
					assert.Equal(t, piece.End(), rest.End())
				}
			}
		}
	})
}
