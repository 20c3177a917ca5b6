package scope

import (
	"bytes"
	"hash/maphash"
	"math/big"
	"strconv"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// unique applies uniqueItems. It keeps a hash of each item instead of its tree,
// and leaves it to the library to compare two items whose hashes agree.
func (v *validator) unique(raw []byte) bool {
	r := openReader(raw)
	defer r.close()
	type extent struct{ start, end uint32 }
	seed, earlier := maphash.MakeSeed(), map[uint64]extent{}
	item := func(e extent) []byte { return bytes.TrimLeft(raw[e.start:e.end], ", \t\r\n") }
	for r.delimiter(); r.more(); {
		start := r.offset()
		hash := v.hash(r, seed)
		this := extent{uint32(start), uint32(r.offset())}
		if !v.spend(r.offset() - start) {
			return false
		}
		for ; earlier[hash].end > 0; hash++ {
			if equal(item(earlier[hash]), item(this)) {
				return v.fail("must not hold the same item twice")
			}
		}
		earlier[hash] = this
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
