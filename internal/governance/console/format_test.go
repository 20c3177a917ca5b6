package console

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFormats(t *testing.T) {
	for ms, want := range map[int64]string{
		0: "0 ms", 999: "999 ms", 1500: "1.5 s", 61_000: "1 min 1 s", 86_400_000: "24 h", 608_400_000: "7 d 1 h",
	} {
		assert.Equal(t, want, duration(ms))
	}
	for n, want := range map[int64]string{
		0: "0", 999: "999", 1000: "1k", 12_500: "12.5k", 1_000_000: "1M", 3_000_000_000: "3B",
	} {
		assert.Equal(t, want, short(n))
	}
	assert.Equal(t, []string{"0 entries", "1 entry", "1,200 entries"},
		[]string{count(0, "entry"), count(1, "entry"), count(1200, "entry")})
}
