package scope

import (
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func compilePattern(text string) (*pattern, error) {
	compiler := patternCompiler{known: map[string]*pattern{}}
	compiled, err := compiler.compile(text)
	p, _ := compiled.(*pattern)
	return p, err
}

var patternCases = []struct {
	pattern, good, bad string
	linear             bool
}{
	{`^\s$`, "\u00a0", "\u0085", true},
	{`^[\s,]+$`, "\ufeff\v,", "a", true},
	{`^[^\S\n]\S$`, "\u3000a", "\na", true},
	{`^.$`, "😀", "\r", true},
	{`^[.]\.$`, "..", "a.", true},
	{`^\d\w$`, "1a", "١é", true},
	{`^a$`, "a", "a\n", true},
	{`\bb`, "éb", "ab", true},
	{`^\p{Script=Han}+$`, "漢字", "かな", true},
	{`^[\u0041-\u0043]\u{44}\\u$`, `BD\u`, `DD\u`, true},
	{`^\ud83d\ude00$`, "😀", "a", true},
	// Pydantic passes on the syntax of Rust and Python.
	{`(?i)^[[:alpha:].]\pL\z`, "Aé", "1é", true},
	{`(?s)^a.b$`, "a\nb", "ab", true},
	{`^(?P<n>a)(?!b)\@\-\p{L}\Z`, "a@-é", "a@-1", false},
	{`(?i)^(?!b)a`, "A", "B", false},

	{`^.{1,1024}$`, "a", "", false},
	{`^(?=.).$`, "😀", "\u2028", false},
	{`^(?=a)a$`, "a", "a\n", false},
	{`^(?!x)\s\d$`, "\u00a01", " ١", false},
	{`^[^]$`, "\n", "", false},
	{`^(a|b)\1$`, "aa", "ab", false},
	{`(?<!\$)\b\d+`, "a 1", "$1", false},
	{`^(?=.*\d)(?=.*[)|])(?!x).{3,}$`, "a1)", "x1)", false},
	{`^(?!a)b|c`, "ac", "ab", false},
	{`^(?!a)[\w-.]+{$`, "b-.{", "a{", false},
	{`^(\p{Extended_Pictographic}|\p{Emoji_Component})+$`, "😀", "a", false},
	{`^\é\ \-`, "é -", "e -", false},
	{`^[^\s-]{2}$`, "a.", "a-", true},
	{`^\cJ$`, "\n", "J", false},
	// A decimal of at most five digits.
	{`^(?!^[-+.]*$)[+-]?0*(?:\d{0,5}|(?=[\d.]{1,6}0*$)\d{0,5}\.\d{0,5}0*$)$`, "123.45", "1234.56", false},
}

func TestPatternsFollowECMA262(t *testing.T) {
	for _, c := range patternCases {
		p, err := compilePattern(c.pattern)
		if !assert.NoError(t, err, c.pattern) {
			continue
		}
		assert.Equal(t, c.linear, p.linear != nil, c.pattern)
		assert.True(t, p.MatchString(c.good), c.pattern)
		assert.False(t, p.MatchString(c.bad), c.pattern)
	}
}

// A timeout that passes while the thread waits for the CPU must not refuse a value.
func TestBacktrackingIsChargedByCPUTime(t *testing.T) {
	p, err := compilePattern(`^(?!(a+)+b)`)
	require.NoError(t, err)
	text := strings.Repeat("a", 15)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before := threadCPUTime()
	require.True(t, p.backtrackOnCPUTime(text, &budget{limit: int64(time.Minute)}))
	needed := threadCPUTime() - before

	p.backtracking.MatchTimeout = time.Nanosecond
	var group sync.WaitGroup
	for range 32 {
		group.Go(func() { assert.True(t, p.match([]byte(text), &budget{limit: int64(20 * needed)})) })
	}
	group.Wait()
}

func FuzzPattern(f *testing.F) {
	for _, c := range patternCases {
		f.Add(c.pattern, c.good)
		f.Add(c.pattern, c.bad)
	}
	f.Fuzz(func(t *testing.T, expression, text string) {
		p, err := compilePattern(expression)
		if err != nil || p.linear == nil {
			return
		}
		work := budgetFor([]byte(text))
		matched := runCounted(p.program, []byte(text), work)
		require.True(t, work.exhausted() || matched == p.linear.MatchString(text))
	})
}
