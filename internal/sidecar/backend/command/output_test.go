package command

import (
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func filter(stdout io.Reader) (rest string, pieces []string, err error) {
	read, err := io.ReadAll(newOutputFilter(io.NopCloser(stdout), func(text string) { pieces = append(pieces, text) }))
	return string(read), pieces, err
}

func TestLinesOfOutputAreTakenOutOfTheAnswer(t *testing.T) {
	long := strings.Repeat("x", 100_000)
	others := "a log\n\n" + `{"text": "no"}` + "\n" + `{"imdp` + "\n" + long + `{"imdp_output": "no"}` + "\n"
	written := "\ufeff" + `{"imdp_output": "a\n"}` + "\r\n" + others + `{"imdp_output":"` + long + `"}` + "\n" +
		`{"data": 1}` + "\n" + `{ "imdp_output": "é" }`
	for _, stdout := range []io.Reader{strings.NewReader(written), iotest.OneByteReader(strings.NewReader(written))} {
		rest, pieces, err := filter(stdout)
		require.NoError(t, err)
		assert.Equal(t, others+`{"data": 1}`+"\n", rest)
		assert.Equal(t, []string{"a\n", long, "é"}, pieces)
	}
}

func TestABadLineOfOutputIsAnError(t *testing.T) {
	tooLong := `"` + strings.Repeat("x", maxOutputLine) + `"`
	for _, value := range []string{`1`, `"a", "data": 1`, "\"\xc3\"", `"a "quote""`, tooLong} {
		_, _, err := filter(strings.NewReader(`{"imdp_output": ` + value + "}\n"))
		assert.ErrorIs(t, err, errOutputLine)
	}
}

func FuzzOutputFilter(f *testing.F) {
	f.Add("a\n" + `{"imdp_output": "b"}` + "\n" + `{"imdp_out`)
	f.Fuzz(func(t *testing.T, written string) {
		rest, _, err := filter(strings.NewReader(written))
		if err != nil {
			require.ErrorIs(t, err, errOutputLine)
			return
		}
		var want strings.Builder
		for line := range strings.Lines(written) {
			if !slices.ContainsFunc(
				outputPrefixes,
				func(prefix string) bool { return strings.HasPrefix(line, prefix) },
			) {
				want.WriteString(line)
			}
		}
		assert.Equal(t, want.String(), rest)
	})
}
