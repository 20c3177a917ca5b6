package audit

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"imdp/internal/protocol"
)

// maxLine is much longer than any entry. It stops a file that is not an export from filling the memory.
const maxLine = 64 << 10

// Verifier checks a log from its first entry on, in constant memory. Its errors quote nothing from the log.
type Verifier struct {
	// Known is the hash of a head noted earlier, which the log must contain. Empty means none.
	Known string
	// Head is the last entry that was verified.
	Head Head
	// KnownSeq is the number of the entry whose hash is Known. It is zero until that entry has been checked.
	KnownSeq int64
}

// Check verifies the next entry, which is given as JSON.
func (v *Verifier) Check(line []byte) error {
	var e Entry
	want := v.Head.Seq + 1
	malformed := protocol.UnmarshalStrict(line, &e)
	switch {
	case e.Version > Version:
		return fmt.Errorf("entry %d has format %d, and this imdp knows format %d: "+
			"it was altered, or needs a newer imdp", want, e.Version, Version)
	case malformed != nil:
		cause := protocol.Label(malformed.Message)
		return fmt.Errorf("entry %d was altered or cut short, or this is not an export: %s", want, cause)
	case e.Seq > want:
		return fmt.Errorf("entry %d is missing: entry %d stands in its place", want, e.Seq)
	case e.Seq < want:
		return fmt.Errorf("entry %d is missing or out of order: entry %d stands in its place", want, e.Seq)
	case e.Version != e.format() || e.Hash != e.sum(v.Head.Hash):
		return fmt.Errorf(
			"entry %d was altered, or the one before was and got a new hash: its own does not follow from them", want)
	case (e.UserID != "" || e.UserSalt != "") && e.User.sum() != e.UserHash:
		return fmt.Errorf("entry %d was altered: its user_id does not match its user_hash", want)
	}
	v.Head = Head{e.Seq, e.Hash}
	if e.Hash == v.Known {
		v.KnownSeq = e.Seq
	}
	return nil
}

// CheckExport verifies every entry of an export in JSON Lines.
func (v *Verifier) CheckExport(export io.Reader) error {
	lines := bufio.NewScanner(export)
	lines.Buffer(make([]byte, maxLine), maxLine)
	number := 1
	for ; lines.Scan(); number++ {
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\ufeff")))
		if len(line) == 0 {
			continue
		}
		if err := v.Check(line); err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return fmt.Errorf("line %d is longer than any entry: an export has one entry to a line, ended by LF or CRLF",
			number)
	}
	return lines.Err()
}

// Finish must be called after the last entry. It reports an error if the log does not contain the known head, which
// is the only way to detect a log that was cut off or rewritten with consistent hashes.
func (v *Verifier) Finish() error {
	if v.Known != "" && v.KnownSeq == 0 {
		return fmt.Errorf("no entry has the given head's hash: the log was cut off after entry %d, or rewritten",
			v.Head.Seq)
	}
	return nil
}
