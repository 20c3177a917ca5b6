package scope

import (
	"regexp/syntax"
	"slices"
	"unicode/utf8"
)

// runCounted runs a program of Go's engine in the same way as that engine does: it follows every possible path at once,
// one character at a time. Unlike the engine, it charges for each instruction, and stops when the budget is used up.
func runCounted(program *syntax.Prog, text []byte, work *budget) bool {
	anchored := program.StartCond()&syntax.EmptyBeginText != 0
	// visited holds, for each instruction, one more than the offset at which it last ran.
	visited := slices.Grow(work.visited[:0], len(program.Inst))[:len(program.Inst)]
	work.visited = visited
	clear(visited)
	work.spend(len(visited) / 8)

	// current holds the instructions to run at this offset, and next those for the following character.
	current := make([]uint32, 0, 32)
	next := make([]uint32, 0, 32)
	previous := rune(-1)
	for offset := 0; ; {
		char, width := utf8.DecodeRune(text[offset:])
		if width == 0 {
			char = -1
		}
		if offset == 0 || !anchored {
			current = append(current, uint32(program.Start))
		}
		for i := 0; i < len(current); i++ {
			if visited[current[i]] > uint32(offset) {
				continue
			}
			visited[current[i]] = uint32(offset + 1)
			switch inst := &program.Inst[current[i]]; inst.Op {
			case syntax.InstMatch:
				return work.spend(instructionWork * len(current))
			case syntax.InstFail:
			case syntax.InstAlt, syntax.InstAltMatch:
				current = append(current, inst.Out, inst.Arg)
			case syntax.InstNop, syntax.InstCapture:
				current = append(current, inst.Out)
			case syntax.InstEmptyWidth:
				if inst.MatchEmptyWidth(previous, char) {
					current = append(current, inst.Out)
				}
			default:
				if inst.MatchRune(char) {
					next = append(next, inst.Out)
				}
			}
		}
		if !work.spend(instructionWork*len(current)) || width == 0 || anchored && len(next) == 0 {
			return false
		}
		current, next = next, current[:0]
		previous = char
		offset += width
	}
}
