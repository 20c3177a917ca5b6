package scope

import (
	"bytes"
	"hash/maphash"
	"math/big"
	"slices"
	"strconv"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// unique applies uniqueItems. Instead of each item's tree it keeps eight bytes,
// half hash and half offset, and has the library compare items whose hashes agree.
func (v *validator) unique(raw []byte) bool {
	r := openReader(raw)
	defer r.close()
	count := 0
	for r.delimiter(); r.more(); count++ {
		r.value()
	}
	if !v.spend(2 * len(raw)) {
		return false
	}
	seed, entries := maphash.MakeSeed(), make([]uint64, 0, count)
	r.reset(raw)
	for r.delimiter(); !v.halted && r.more(); {
		offset := uint64(r.offset())
		entries = append(entries, v.hash(r, seed)<<32|offset)
	}
	if v.halted {
		return false
	}
	item := func(entry uint64) []byte {
		r.reset(bytes.TrimLeft(raw[uint32(entry):], ", \t\r\n"))
		return r.value()
	}
	slices.Sort(entries)
	for i, entry := range entries {
		for j := i - 1; j >= 0 && entries[j]>>32 == entry>>32; j-- {
			if equal(item(entries[j]), item(entry)) {
				return v.fail("must not hold the same item twice")
			}
		}
	}
	return true
}

func equal(a, b []byte) bool {
	if bytes.Equal(a, b) {
		return true
	}
	decoder := treeDecoder{values: len(a) + len(b)}
	first := decoder.decode(a)
	return (&jsonschema.Schema{Const: &first}).Validate(decoder.decode(b)) == nil
}

// hash is the same for equal values, whatever their escapes, order of members or way of writing a number.
func (v *validator) hash(r *reader, seed maphash.Seed) uint64 {
	v.spend(stepWork)
	kind, sum := r.peek(), uint64(0)
	switch kind {
	case objectKind:
		for r.delimiter(); !v.halted && r.more(); {
			name := maphash.Bytes(seed, unquote(r.value()))
			sum += maphash.Comparable(seed, [2]uint64{name, v.hash(r, seed)})
		}
		r.delimiter()
	case arrayKind:
		for r.delimiter(); !v.halted && r.more(); {
			sum = maphash.Comparable(seed, [2]uint64{sum, v.hash(r, seed)})
		}
		r.delimiter()
	case stringKind:
		sum = maphash.Bytes(seed, unquote(r.value()))
	case numberKind:
		sum = maphash.Bytes(seed, v.exactNumber(r.value()))
	default:
		sum = maphash.Bytes(seed, r.value())
	}
	return maphash.Comparable(seed, [2]uint64{uint64(kind), sum})
}

// exactNumber writes a number as an integer or a fraction in lowest terms.
func (v *validator) exactNumber(raw []byte) []byte {
	if !bytes.ContainsAny(raw, ".eE") {
		if _, err := strconv.ParseUint(string(raw), 10, 64); err == nil {
			return raw
		}
	}
	size, ok := numberSize(raw)
	if !ok {
		v.abort(tooLongNumber)
	}
	if !v.spend(libraryWork + 16*size) {
		return nil
	}
	exact, _ := new(big.Rat).SetString(string(raw))
	return []byte(exact.RatString())
}
