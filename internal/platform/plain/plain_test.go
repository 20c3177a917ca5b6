package plain_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"imdp/internal/platform/plain"
)

func TestJSONShowsWhatWouldBeHidden(t *testing.T) {
	const text = "\"é 日本\u202e\u2066\u200b\u00a0\u009b\u007f\u3164\ufe0f\U000e0041\""
	shown := plain.JSON(text)
	assert.Equal(t, `"é 日本\u202e\u2066\u200b\u00a0\u009b\u007f\u3164\ufe0f\udb40\udc41"`, shown)
	assert.JSONEq(t, text, shown)
}
