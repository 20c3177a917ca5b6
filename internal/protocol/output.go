package protocol

import (
	"cmp"
	"strconv"
	"unicode/utf8"
)

const (
	// TypeOutput carries what agents have written so far, from a delegate to a sender.
	TypeOutput MessageType = "OUTPUT"
	// PathOutput is the route of an OUTPUT.
	PathOutput = "/imdp/v1/output"

	// MaxOutputPieces is the most pieces that an OUTPUT may have for one delegation.
	MaxOutputPieces = 1024

	// PartCut is the part at which an attempt's output ends once it has reached its limit.
	PartCut = 1_000_000_000
	// PartUnknown is the part at which an attempt's output ends if its true end has been lost.
	PartUnknown = PartCut - 1

	maxOffset = 1 << 40
)

// Position is a place in a delegation's output. Whoever has the text up to one position, and gets text at another, can
// tell whether something is missing or repeated. The zero value is before all output.
type Position struct {
	// Attempt counts from 1.
	Attempt int64 `json:"attempt"`
	// Part counts from 0 in each attempt. The delegate begins a new part when it may have lost text.
	Part int64 `json:"part"`
	// Offset counts the bytes of the part's text, in UTF-8.
	Offset int64 `json:"offset"`
}

// Before reports whether p comes before other.
func (p Position) Before(other Position) bool {
	return cmp.Or(
		cmp.Compare(p.Attempt, other.Attempt), cmp.Compare(p.Part, other.Part), cmp.Compare(p.Offset, other.Offset),
	) < 0
}

// Plus returns the position that is n bytes later.
func (p Position) Plus(n int) Position {
	p.Offset += int64(n)
	return p
}

// Valid reports whether each number is in its range.
func (p Position) Valid() bool {
	return p.Attempt >= 0 && p.Attempt <= PartCut &&
		p.Part >= 0 && p.Part <= PartCut &&
		p.Offset >= 0 && p.Offset <= maxOffset
}

// Piece is text that starts at a position. One without text only says that the output has reached that position.
type Piece struct {
	Position
	Text string `json:"text,omitzero"`
}

// End returns the position after the piece.
func (p Piece) End() Position { return p.Plus(len(p.Text)) }

// After returns what the piece has beyond a position, and reports false if that is nothing.
func (p Piece) After(known Position) (Piece, bool) {
	if !known.Before(p.End()) {
		return Piece{}, false
	}
	if !p.Before(known) {
		return p, true
	}
	skip := int(known.Offset - p.Offset)
	for skip < len(p.Text) && !utf8.RuneStart(p.Text[skip]) {
		skip++
	}
	return Piece{p.Plus(skip), p.Text[skip:]}, true
}

// Output carries new output of several delegations to their sender.
type Output struct {
	Envelope
	Streams List[OutputStream] `json:"streams"`
}

// OutputStream is the share of one delegation in an Output.
type OutputStream struct {
	DelegationID ID `json:"delegation_id"`
	// After is where the delegate takes the sender's copy to end. A sender that has less takes none of the pieces, so
	// that the delegate can first send what is missing.
	After Position `json:"after"`
	// Pieces are all that the delegate has from After on, or the first of them.
	Pieces List[Piece] `json:"pieces,omitempty"`
}

// Validate checks the form of each field.
func (m *Output) Validate() *Error {
	fits := len(m.Streams) <= MaxBatch
	if err := First(m.Expect(TypeOutput), Require(fits, "/streams", "may list at most 512 entries")); err != nil {
		return err
	}
	for i, stream := range m.Streams {
		if problem := stream.problem(); problem != "" {
			return Invalid("/streams/"+strconv.Itoa(i), "%s", problem)
		}
	}
	return nil
}

func (s OutputStream) problem() string {
	const badPosition = "has a position that is out of range"
	switch {
	case s.DelegationID.Validate() != nil:
		return "must have a valid delegation_id"
	case len(s.Pieces) > MaxOutputPieces:
		return "may list at most 1024 pieces"
	case !s.After.Valid():
		return badPosition
	}
	for _, piece := range s.Pieces {
		if !piece.Valid() || !piece.End().Valid() || piece.Part >= PartUnknown && piece.Text != "" {
			return badPosition
		}
	}
	return ""
}

// OutputAnswer answers an Output, stream by stream and in order.
type OutputAnswer struct {
	Streams List[OutputReceipt] `json:"streams"`
}

// OutputReceipt says what a sender has of one delegation's output.
type OutputReceipt struct {
	// End is where the sender's copy ends, and so where the delegate goes on.
	End Position `json:"end"`
	// Closed means that the sender wants no more, because the delegation has ended or is unknown.
	Closed bool `json:"closed,omitzero"`
}
