package ledger

import (
	"cmp"
	bin "encoding/binary"
	"hash/fnv"
	"math/bits"
	"slices"

	"imdp/internal/protocol"
)

// This file has the format of the audit log's index. It is stored, so nothing here may change.

const (
	// blockSize is how many entries are indexed together.
	blockSize = 4096
	// bucketCount is how many rows the terms of one block are spread over. A search reads one for each term.
	bucketCount = 64
	// bitmapBytes is the size of a block's entries as one bit each.
	bitmapBytes = blockSize / 8
	// headerBytes is the size of a term's tag and length in a bucket.
	headerBytes = 6
)

// field is something that a search can ask of an entry.
type field byte

const (
	bySigner field = iota
	byEvent
	byOutcome
	byOriginator
	byDelegate
	byCapability
	byUser
	// byRoot is the id of the root of the entry's delegation.
	byRoot
	// byReason is the reason code. Every entry that has one also has the value anyReason.
	byReason
)

const anyReason = "*"

// rootTerm returns the value of byRoot for an id. It is empty only for the empty id, whatever a user has typed.
func rootTerm(id protocol.ID) string { return string(cmp.Or(id.Root(), id)) }

// term is the hash of a field and its value. Two values may share a term, so the index can name too many entries, but
// never too few.
type term uint64

func termOf(f field, value string) term {
	hash := fnv.New64a()
	hash.Write([]byte{byte(f)})
	hash.Write([]byte(value))
	return term(hash.Sum64())
}

func (t term) tag() uint32   { return uint32(t) }
func (t term) bucket() int64 { return int64(t>>32) % bucketCount }

// terms is a list of the terms that an entry has, or must have.
type terms []term

// with adds a term, unless the value is empty.
func (list terms) with(f field, value string) terms {
	if value == "" {
		return list
	}
	return append(list, termOf(f, value))
}

// appendPostings adds a term to a bucket, with the positions in the block of the entries that have it. These are
// written as two bytes each, or as a bitmap if that is no longer.
func appendPostings(bucket []byte, t term, positions []uint16) []byte {
	length := min(2*len(positions), bitmapBytes)
	bucket = bin.LittleEndian.AppendUint32(bucket, t.tag())
	bucket = bin.LittleEndian.AppendUint16(bucket, uint16(length))
	if length == bitmapBytes {
		var bitmap [bitmapBytes]byte
		for _, position := range positions {
			bitmap[position/8] |= 1 << (position % 8)
		}
		return append(bucket, bitmap[:]...)
	}
	for _, position := range positions {
		bucket = bin.LittleEndian.AppendUint16(bucket, position)
	}
	return bucket
}

// entrySet is a set of positions in a block.
type entrySet [blockSize / 64]uint64

func wholeBlock() (set entrySet) {
	for i := range set {
		set[i] = ^uint64(0)
	}
	return set
}

// keep removes the entries that do not have the term, according to its bucket. A damaged bucket removes none.
func (set *entrySet) keep(bucket []byte, t term) {
	var having entrySet
	for len(bucket) > 0 {
		if len(bucket) < headerBytes {
			return
		}
		tag, length := bin.LittleEndian.Uint32(bucket), int(bin.LittleEndian.Uint16(bucket[4:]))
		if length%2 != 0 || len(bucket) < headerBytes+length {
			return
		}
		if tag == t.tag() {
			having.add(bucket[headerBytes : headerBytes+length])
		}
		bucket = bucket[headerBytes+length:]
	}
	for i := range set {
		set[i] &= having[i]
	}
}

func (set *entrySet) add(postings []byte) {
	if len(postings) == bitmapBytes {
		for i := range set {
			set[i] |= bin.LittleEndian.Uint64(postings[8*i:])
		}
		return
	}
	for pair := range slices.Chunk(postings, 2) {
		position := bin.LittleEndian.Uint16(pair) % blockSize
		set[position/64] |= 1 << (position % 64)
	}
}

// maxGap is the most entries between two matches that one query reads. For a wider gap, a second query is cheaper.
const maxGap = 256

// spans returns ranges of seq that hold the set, in rising order.
func (set *entrySet) spans(block int64) (list []span) {
	for i, word := range set {
		if word == 0 {
			continue
		}
		start := block*blockSize + int64(64*i)
		next := span{start + int64(bits.TrailingZeros64(word)), start + int64(bits.Len64(word)) - 1}
		if last := len(list) - 1; last >= 0 && next.first-list[last].last <= maxGap {
			list[last].last = next.last
		} else {
			list = append(list, next)
		}
	}
	return list
}
