package scope

import (
	"bytes"
	"encoding/binary"
	"math/bits"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	// A scanner remembers the lengths of up to maxRemembered objects and arrays of at least longValue bytes.
	longValue     = 512
	maxRemembered = 1 << 17

	shortString = 32
)

// knownLengths holds the lengths of long values, by the address of their first byte.
type knownLengths map[*byte]int

// remember adds a value if it is long and there is room, and reports whether it did.
func (k *knownLengths) remember(value []byte) bool {
	if len(value) < longValue || len(*k) >= maxRemembered {
		return false
	}
	if *k == nil {
		*k = knownLengths{}
	}
	(*k)[&value[0]] = len(value)
	return true
}

// scanner finds where values end in JSON that is known to be valid, and charges that work to a budget.
//
// A union makes us visit one value several times, at every level of nesting. A decoder would parse the value again for
// each visit. The scanner remembers the lengths of long values, so the time stays linear in the size of the data.
type scanner struct {
	*budget
	lengths knownLengths
	// starts is scratch space for the offsets of the objects and arrays that are open.
	starts []int
	// deepest is the most objects and arrays that have been open at once.
	deepest int
	// lastKey and digits are scratch space for the methods key and number.
	lastKey []byte
	digits  [32]byte
}

// valueLength returns the length of the value at the start of data.
func (s *scanner) valueLength(data []byte) int {
	switch data[0] {
	case '{', '[':
		if length, known := s.lengths[&data[0]]; known {
			return length
		}
		return s.containerLength(data)
	case '"':
		return s.stringLength(data)
	}
	length := 1
	for length < len(data) && !isSeparator(data[length]) && data[length] != '}' && data[length] != ']' {
		length++
	}
	s.spend(length)
	return length
}

func (s *scanner) containerLength(data []byte) int {
	starts := s.starts[:0]
	work := stepWork
	for i := 0; ; i++ {
		work += 2
		switch data[i] {
		case '"':
			i += s.stringLength(data[i:]) - 1
		case '{', '[':
			work += 2
			starts = append(starts, i)
			s.deepest = max(s.deepest, len(starts))
		case '}', ']':
			start := starts[len(starts)-1]
			starts = starts[:len(starts)-1]
			if s.lengths.remember(data[start : i+1]) {
				work += 4 * stepWork
			}
			if len(starts) == 0 {
				s.starts = starts
				s.spend(work)
				return i + 1
			}
		}
	}
}

func (s *scanner) stringLength(data []byte) int {
	// Most strings are short and have no escapes. Reading those eight bytes at a time makes scoping a tenth faster.
	for i := 1; i < shortString && i+8 <= len(data); i += 8 {
		word := binary.LittleEndian.Uint64(data[i : i+8])
		quote := indexInWord(word, '"')
		if indexInWord(word, '\\') < quote {
			break
		}
		if quote < 8 {
			s.spend(5 + i/4)
			return i + quote + 1
		}
	}
	end := 0
	for {
		step := 1 + bytes.IndexByte(data[end+1:], '"')
		end += step
		backslashes := 0
		for data[end-1-backslashes] == '\\' {
			backslashes++
		}
		s.spend(10 + step/16 + backslashes)
		// After an odd number of backslashes, the quote is part of the string.
		if backslashes%2 == 0 {
			return end + 1
		}
	}
}

// indexInWord returns the index of the first byte of a little-endian word that equals c, or 8 if there is none.
func indexInWord(word uint64, c byte) int {
	const ones = 0x0101010101010101
	// The bytes that equal c become zero. Subtracting 1 from a zero byte sets its top bit, which was clear.
	word ^= ones * uint64(c)
	return bits.TrailingZeros64((word-ones)&^word&(ones<<7)) / 8
}

// isSeparator reports whether c is white space, a comma or a colon.
func isSeparator(c byte) bool { return c <= ' ' || c == ',' || c == ':' }

// cursor steps through the members of an object or the items of an array.
type cursor struct {
	scanner   *scanner
	container []byte

	// index counts the members or items from 0.
	index int
	// name is a member's name and quotedName is that name as it was written. Both are nil for an item.
	name, quotedName []byte
	value            []byte
	// start and end are the offsets of the whole member or item in the container.
	start, end int
}

// open returns a cursor that stands before the first member or item.
func (s *scanner) open(container []byte) cursor {
	return cursor{scanner: s, container: container, index: -1, end: 1}
}

// next moves to the next member or item. It returns false at the end, and when the budget is used up.
func (c *cursor) next() bool {
	data := c.container
	start := skipSeparators(data, c.end)
	if data[start] == '}' || data[start] == ']' {
		c.scanner.spend(2 * (start - c.end))
		return false
	}
	valueStart := start
	if data[0] == '{' {
		nameEnd := start + c.scanner.stringLength(data[start:])
		c.quotedName = data[start:nameEnd]
		c.name = c.scanner.text(c.quotedName)
		valueStart = skipSeparators(data, nameEnd)
	}
	separators := valueStart - c.end - len(c.quotedName)
	c.index++
	c.start = start
	c.end = valueStart + c.scanner.valueLength(data[valueStart:])
	c.value = data[valueStart:c.end]
	return c.scanner.spend(stepWork + 2*separators)
}

// skipSeparators returns the offset of the first byte, at or after the given one, that is not a separator.
func skipSeparators(data []byte, offset int) int {
	for isSeparator(data[offset]) {
		offset++
	}
	return offset
}

// step is the part of a path that leads from the container to the current member or item.
func (c *cursor) step() step {
	if c.quotedName != nil {
		return memberStep(c.name)
	}
	return step{index: c.index}
}

// text returns the text of a JSON string. It copies only a string that has escapes.
func (s *scanner) text(quoted []byte) []byte {
	if bytes.IndexByte(quoted, '\\') < 0 {
		s.spend(len(quoted) / 4)
		return quoted[1 : len(quoted)-1]
	}
	s.spend(2*stepWork + 5*len(quoted))
	// The only possible error is half a surrogate pair, which is read as U+FFFD.
	text, _ := jsontext.AppendUnquote(make([]byte, 0, len(quoted)), quoted)
	return text
}
