package scope

import (
	"bytes"
	"hash/maphash"
	"math/big"
	"slices"
	"strconv"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// unique applies uniqueItems. For each item it keeps only eight bytes: half of them a hash, and half the item's offset.
// The library then compares the items whose hashes are equal.
func (v *validator) unique(raw []byte) bool {
	seed := maphash.MakeSeed()
	var entries []uint64
	// Sorting is paid for in advance, item by item.
	for item := v.open(raw); item.next() && v.spend(6*stepWork); {
		entries = append(entries, v.hash(item.value, seed)<<32|uint64(item.start))
	}
	if v.exhausted() {
		return false
	}
	itemOf := func(entry uint64) []byte {
		rest := raw[uint32(entry):]
		return rest[:v.valueLength(rest)]
	}
	slices.Sort(entries)
	for i, entry := range entries {
		for j := i - 1; j >= 0 && entries[j]>>32 == entry>>32; j-- {
			if v.equal(itemOf(entries[j]), itemOf(entry)) {
				return v.fail("must not hold the same item twice")
			}
		}
	}
	return true
}

func (v *validator) equal(a, b []byte) bool {
	if bytes.Equal(a, b) {
		return true
	}
	decoder := treeDecoder{scanner: &v.scanner, valuesLeft: len(a) + len(b)}
	first := decoder.decode(a)
	second := decoder.decode(b)
	return v.spend(libraryWork+decoder.numberWork) && (&jsonschema.Schema{Const: &first}).Validate(second) == nil
}

// hash gives equal values the same hash, whatever their escapes, order of members or way of writing a number.
func (v *validator) hash(raw []byte, seed maphash.Seed) uint64 {
	v.spend(2 * stepWork)
	kind := kindOf(raw[0])
	var sum uint64
	switch kind {
	case objectKind:
		for member := v.open(raw); member.next(); {
			sum += maphash.Comparable(seed, [2]uint64{maphash.Bytes(seed, member.name), v.hash(member.value, seed)})
		}
	case arrayKind:
		for item := v.open(raw); item.next(); {
			sum = maphash.Comparable(seed, [2]uint64{sum, v.hash(item.value, seed)})
		}
	case stringKind:
		sum = maphash.Bytes(seed, v.text(raw))
	case numberKind:
		sum = maphash.Bytes(seed, v.exactNumber(raw))
	default:
		sum = maphash.Bytes(seed, raw)
	}
	return maphash.Comparable(seed, [2]uint64{uint64(kind), sum})
}

// exactNumber writes a number as an integer, or as a fraction in its lowest terms.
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
	if !v.spend(numberWork(size)) {
		return nil
	}
	exact, _ := new(big.Rat).SetString(string(raw))
	return []byte(exact.RatString())
}
