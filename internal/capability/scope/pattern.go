package scope

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"runtime"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"golang.org/x/sys/unix"
)

const (
	maxPatternBytes = 4096
	// instructionBytes is about how much memory one instruction takes.
	instructionBytes = 128
	// maxPatternMemory bounds all the patterns of one schema together.
	maxPatternMemory = 100_000 * instructionBytes

	// instructionWork is the cost of running one instruction on one character.
	instructionWork = 10
	// firstTimeout is the time that a backtracking match gets before its CPU time is measured.
	firstTimeout = 10 * time.Millisecond
	// maxBacktracking bounds the stack of a backtracking match.
	maxBacktracking = 1 << 20
)

// The timeouts of regexp2 are only as exact as the period of its clock, which is 100 ms by default.
func init() { regexp2.SetTimeoutCheckPeriod(10 * time.Millisecond) }

// pattern is a regular expression with the meaning that ECMA-262 gives it.
//
// Go's engine takes linear time, so it runs every pattern that can be translated for it. The others, such as those with
// lookarounds or backreferences, are run by a backtracking engine.
type pattern struct {
	text string
	// Either linear and its program are set, or backtracking is.
	linear       *regexp.Regexp
	program      *syntax.Prog
	backtracking *regexp2.Regexp
}

func (p *pattern) String() string { return p.text }

// MatchString matches with a budget of its own.
func (p *pattern) MatchString(text string) bool {
	data := []byte(text)
	return p.match(data, budgetFor(data))
}

// match reports whether the text contains a match. The answer means nothing if it has used up the budget.
func (p *pattern) match(text []byte, work *budget) bool {
	if !work.spend(2 * stepWork) {
		return false
	}
	if p.backtracking != nil {
		return p.backtrack(string(text), work)
	}
	// Go's engine can neither be stopped nor say how much work it did, so it must be paid for its worst case. That is
	// affordable for a small value. For a large one it would refuse ordinary patterns, which never come near it.
	worstCase := instructionWork * len(p.program.Inst) * (len(text) + 1)
	if work.spent+int64(worstCase) < baseWork/4 {
		work.spend(worstCase)
		return p.linear.Match(text)
	}
	return runCounted(p.program, text, work)
}

// backtrack charges for the time that a match takes, because regexp2 does not count its steps. Reading the thread's CPU
// time costs more than most matches do, so a quick match is charged by the ordinary clock.
func (p *pattern) backtrack(text string, work *budget) bool {
	start := time.Now()
	matched, err := p.backtracking.MatchString(text)
	if elapsed := time.Since(start); err == nil && elapsed < time.Duration(10_000+50*len(text)) {
		return work.spend(int(elapsed)) && matched
	}
	return p.backtrackOnCPUTime(text, work)
}

// backtrackOnCPUTime repeats a match that was slow, perhaps only because the machine is busy, and charges for its CPU
// time. Only a timeout can stop regexp2. If the timeout passes and there is budget left, the thread had to wait for the
// CPU, so the match is tried again with more time.
func (p *pattern) backtrackOnCPUTime(text string, work *budget) bool {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// The compiled pattern is shared, so the timeout is set on a copy.
	engine := *p.backtracking
	for slowdown := int64(1); !work.exhausted(); slowdown *= 2 {
		engine.MatchTimeout = time.Duration(slowdown * (work.limit - work.spent))
		before := threadCPUTime()
		matched, err := engine.MatchString(text)
		used := threadCPUTime() - before
		work.spend(int(used))
		if err == nil {
			// The first try was not paid for. It took the same work, unless its timeout cut it short.
			return work.spend(int(min(used, 2*firstTimeout))) && matched
		}
		if !errors.Is(err, regexp2.ErrMatchTimeout) {
			work.exhaust()
		}
	}
	return false
}

func threadCPUTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now) // Linux and macOS both have this clock.
	return time.Duration(now.Nano())
}

// patternCompiler compiles the patterns of one schema, and adds up the memory that they take.
type patternCompiler struct {
	known  map[string]*pattern
	memory int
}

// compile is the library's RegexpEngine.
func (c *patternCompiler) compile(text string) (jsonschema.Regexp, error) {
	if p := c.known[text]; p != nil {
		return p, nil
	}
	c.memory += instructionBytes * parseCost(text)
	if len(text) > maxPatternBytes || c.memory > maxPatternMemory {
		return nil, errors.New("is not a usable pattern (too large); shorten the schema's patterns")
	}
	p := &pattern{text: text}
	if !c.compileLinear(p) {
		var err error
		p.backtracking, err = compileBacktracking(text)
		if err != nil {
			return nil, fmt.Errorf("is not a usable pattern (%s); use the syntax of ECMA-262", syntaxFault(err))
		}
	}
	c.known[text] = p
	return p, nil
}

// compileLinear compiles p for Go's engine, and reports whether that was possible.
func (c *patternCompiler) compileLinear(p *pattern) bool {
	translated, ok := translateForGo(p.text)
	if !ok {
		return false
	}
	tree, err := syntax.Parse(translated, syntax.Perl)
	if err != nil {
		return false
	}
	// A long repetition is expanded for Go's engine, but stays small for the other one.
	size := programSize(tree)
	if c.memory+size*instructionBytes > maxPatternMemory/2 {
		return false
	}
	c.memory += size * instructionBytes
	p.program, _ = syntax.Compile(tree.Simplify()) // It never fails.
	p.linear, err = regexp.Compile(translated)
	return err == nil
}

func compileBacktracking(text string) (*regexp2.Regexp, error) {
	text = translateForUnicodeMode(text)
	stack := regexp2.OptionMaxBacktrackingStackSize(maxBacktracking)
	compiled, err := regexp2.Compile(text, regexp2.ECMAScript|regexp2.Unicode, stack)
	// JavaScript is more lenient without its flag u, but it then reads \p as the letter p.
	if err != nil && !strings.Contains(strings.ToLower(text), `\p`) {
		compiled, err = regexp2.Compile(text, regexp2.ECMAScript, stack)
	}
	if err != nil {
		return nil, err
	}
	compiled.MatchTimeout = firstTimeout
	return compiled, nil
}

// syntaxFault returns the cause in one of regexp2's errors, without the pattern, which may be long.
func syntaxFault(err error) string {
	cause, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "error parsing regexp: "), " in `")
	return cause
}

// parseCost estimates the cost of parsing a pattern, in instructions. Unicode classes are costly although they are
// short, and so are wide ranges in a pattern that ignores case, which are folded one character at a time.
func parseCost(text string) int {
	cost := 16 + len(text) + 100*(strings.Count(text, `\p`)+strings.Count(text, `\P`))
	if !inlineFlags.MatchString(text) {
		return cost
	}
	for _, end := range strings.Split(text, "-")[1:] {
		if strings.HasPrefix(end, `\x{`) || strings.HasPrefix(end, `\u`) || end != "" && end[0] >= utf8.RuneSelf {
			cost += 2000
		}
	}
	return cost
}

// programSize estimates how many instructions an expression compiles to. A large class counts as several.
func programSize(tree *syntax.Regexp) int {
	size := 1 + len(tree.Rune)/16
	if tree.Op == syntax.OpLiteral {
		size = len(tree.Rune)
	}
	for _, sub := range tree.Sub {
		size += programSize(sub)
	}
	if tree.Op == syntax.OpRepeat {
		size *= max(tree.Min, tree.Max, 1)
	}
	return size
}
