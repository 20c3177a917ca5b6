package protocol

import (
	"encoding/base64"
	"fmt"
	"io"
	"strings"
)

// MaxUserToken is the most bytes of a user's token.
const MaxUserToken = 16 << 10

// UserToken is a JWT that says on whose behalf a root delegation is made. It prints as [secret], and marshals as its
// value.
type UserToken string

// Format hides the value from every formatting verb.
func (UserToken) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "[secret]") }

// Validate checks only that the token can be carried. Governance judges its content.
func (t UserToken) Validate() *Error {
	printable := !strings.ContainsFunc(string(t), func(r rune) bool { return r <= ' ' || r > '~' })
	return First(
		Require(len(t) <= MaxUserToken, "/user_token", "must be at most 16 KiB"),
		Require(printable, "/user_token", `must be a JWT alone, with no spaces and no "Bearer"`),
	)
}

// ClaimedSubject returns the subject that the token names, or "" if it names none. It checks nothing.
func (t UserToken) ClaimedSubject() string {
	_, rest, _ := strings.Cut(string(t), ".")
	encoded, _, _ := strings.Cut(rest, ".")
	payload, err := base64.RawURLEncoding.DecodeString(encoded)
	var claims struct {
		Subject string `json:"sub"`
	}
	if err != nil || Unmarshal(payload, &claims) != nil {
		return ""
	}
	return claims.Subject
}
