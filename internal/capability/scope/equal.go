package scope

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"slices"
)

// textMark begins the key of a string.
const textMark = `"`

// key returns bytes that are the same for equal values and for no others, whatever their escapes, order of members or
// way of writing a number. They are valid until the next call.
func (s *scanner) key(raw []byte) []byte {
	s.lastKey = s.appendKey(s.lastKey[:0], raw)
	return s.lastKey
}

func (s *scanner) appendKey(key, raw []byte) []byte {
	s.spend(stepWork)
	switch kindOf(raw[0]) {
	case stringKind:
		return append(append(key, textMark...), s.text(raw)...)
	case numberKind:
		d := s.number(raw)
		key = binary.AppendVarint(append(key, '0', byte(d.sign)), int64(d.exponent))
		return append(key, d.digits...)
	case booleanKind, nullKind:
		return append(key, raw...)
	}
	// Each entry begins with the length of its name and ends with its own length, so different entries never look
	// alike.
	key = append(key, raw[0])
	start := len(key)
	var members [][]byte
	for entry := s.open(raw); entry.next() && s.spend(2*stepWork+len(entry.value)); {
		entryStart := len(key)
		key = append(binary.AppendUvarint(key, uint64(len(entry.name))), entry.name...)
		key = s.appendKey(key, entry.value)
		key = binary.BigEndian.AppendUint32(key, uint32(len(key)-entryStart))
		if entry.quotedName != nil && s.spend(6*stepWork) {
			members = append(members, key[entryStart:])
		}
	}
	slices.SortFunc(members, bytes.Compare)
	copy(key[start:], bytes.Join(members, nil))
	return key
}

// unique applies uniqueItems. For each item it keeps only eight bytes: half of them a hash, and half the item's offset.
// It then compares the items whose hashes are equal.
func (v *validator) unique(raw []byte) bool {
	seed := maphash.MakeSeed()
	var entries []uint64
	// Sorting is paid for in advance, item by item.
	for item := v.open(raw); item.next() && v.spend(7*stepWork); {
		entries = append(entries, maphash.Bytes(seed, v.key(item.value))<<32|uint64(item.start))
	}
	if v.exhausted() {
		return false
	}
	keyOf := func(entry uint64) []byte {
		rest := raw[uint32(entry):]
		return v.appendKey(nil, rest[:v.valueLength(rest)])
	}
	slices.Sort(entries)
	for i, entry := range entries {
		for j := i - 1; j >= 0 && entries[j]>>32 == entry>>32; j-- {
			if bytes.Equal(keyOf(entries[j]), keyOf(entry)) {
				return v.fail("must not hold the same item twice")
			}
		}
	}
	return true
}
