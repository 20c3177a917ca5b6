// Package protocol holds the messages of IMDP (RFC-013 section 6) and of the governance API, and the rules that every
// party applies to them: depth and cycles (depth.go), text that an agent wrote (agenttext.go) and token usage
// (tokens.go). It does no I/O and imports no other package of imdp.
package protocol

import (
	"strings"
	"unicode"
	"unicode/utf8"
)

// Version is the protocol_version of every message.
const Version = "1"

// GovernanceID is the app id of the governance server. No app may take it.
const GovernanceID = "governance"

// NameRule says in words what ValidName accepts, for error messages.
const NameRule = "1 to 63 of the characters A-Z a-z 0-9 . _ -"

// MaxTimeoutSeconds bounds every timeout and execution time.
const MaxTimeoutSeconds = 86_400

const (
	maxNameLength   = 63
	maxRootIDLength = 128
	maxLabelLength  = 256
)

// LabelRule says in words what ValidLabel accepts, for error messages.
const LabelRule = "at most 256 bytes of text without control characters"

// ValidName reports whether s can be an app id, a capability id or a context type.
func ValidName(s string) bool { return isWord(s, maxNameLength) }

// ValidLabel reports whether s, free text such as a user id, is short and plain enough to index.
func ValidLabel(s string) bool {
	return len(s) <= maxLabelLength && utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}

// Label turns any text into a valid label, by replacing control characters and cutting it.
func Label(s string) string {
	return Clip(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, s), maxLabelLength)
}

// Clip cuts s to at most n bytes, without splitting a character.
func Clip(s string, n int) string {
	if len(s) <= n {
		return s
	}
	return strings.ToValidUTF8(s[:n], "")
}

func isWord(s string, maxLength int) bool {
	for _, c := range []byte(s) {
		if !isLetter(c) && (c < '0' || c > '9') && c != '.' && c != '_' && c != '-' {
			return false
		}
	}
	return s != "" && len(s) <= maxLength
}

func isLetter(c byte) bool { return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' }
