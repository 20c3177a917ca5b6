package notify

import (
	"strings"
	"time"
	"unicode"

	"imdp/internal/protocol"
)

// Event is the body of a notification, in the shape that Standard Webhooks recommends.
type Event struct {
	Type protocol.EventType `json:"type"`
	// Timestamp is when the event happened.
	Timestamp time.Time `json:"timestamp"`
	// Text is the line that chat tools show. Every name in it must have passed through Quote or QuoteID.
	Text string `json:"text"`
	// Data is a struct of ids and statuses. It leaves the mesh, so it holds no payload, fact, user id or message.
	Data any `json:"data"`
}

// Quote writes a name so that a chat tool shows it as code, and finds no mention, link or markup in it.
func Quote(name string) string { return "`" + strings.Map(inertRune, name) + "`" }

// QuoteID is Quote for a delegation's id, which people copy from the chat. It keeps the dots in the names of apps,
// because operators chose those. It does not keep those in the root's id, which may be any peer's text.
func QuoteID(id protocol.ID) string {
	root := string(id.Root())
	return "`" + strings.Map(inertRune, root) + strings.TrimPrefix(string(id), root) + "`"
}

// inertRune keeps only the characters that mean nothing to a chat tool. A code span alone is not enough, because some
// tools make links of host names and addresses even there. So dots and at signs become characters that look like them.
func inertRune(r rune) rune {
	switch {
	case unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" _-~/", r):
		return r
	case r == '.':
		return '\u2024'
	case r == '@':
		return '\uff20'
	}
	return '?'
}
