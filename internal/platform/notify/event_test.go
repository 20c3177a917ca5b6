package notify_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/platform/notify"
)

func TestQuoteLeavesNothingForAChatToolToActOn(t *testing.T) {
	for name, want := range map[string]string{
		"deep_research-2":          "`deep_research-2`",
		"/org/Büro Nord":           "`/org/Büro Nord`",
		"www.example.com":          "`www\u2024example\u2024com`",
		"@channel":                 "`\uff20channel`",
		"` <!here> `":              "`? ??here? ?`",
		"<https://a.test|pay>":     "`?https?//a\u2024test?pay?`",
		"[pay](b)\n*now*\u202e&#1": "`?pay??b???now????1`",
	} {
		assert.Equal(t, want, notify.Quote(name))
	}
}

func TestAnIDCanBeCopiedFromTheChat(t *testing.T) {
	assert.Equal(t, "`del-1-x~acme.a~acme.b~y`", notify.QuoteID("del-1-x~acme.a~acme.b~y"))
	assert.Equal(t, "`example\u2024com~a~b~y`", notify.QuoteID("example.com~a~b~y"))
}
