// Package signing computes and checks the HMAC-SHA256 signatures of requests and their answers.
// It does no I/O.
package signing

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"imdp/internal/protocol"
)

// The headers of a signed request (RFC 6.1 to 6.3), in the form that net/http keeps them.
const (
	HeaderSignature = "X-Aigp-Signature"
	HeaderTimestamp = "X-Aigp-Timestamp"
	HeaderAppID     = "X-Aigp-App-Id"
	HeaderRequestID = "X-Imdp-Request-Id"
	HeaderDepth     = "X-Imdp-Delegation-Depth"
)

// MaxSkew is how far a timestamp may be from the receiver's clock.
const MaxSkew = 300 * time.Second

const (
	scheme = "IMDP-HMAC-SHA256-V1"
	prefix = "hmac-sha256="
)

// Key is the secret that two parties share.
type Key []byte

// Fingerprint identifies the key without revealing it, so that two operators can compare theirs.
func (k Key) Fingerprint() string { return k.sign(nil, "FINGERPRINT").hex()[:12] }

// Signature is an HMAC-SHA256.
type Signature [sha256.Size]byte

// Request holds everything that a request's signature covers, except the body.
type Request struct {
	Kind      protocol.MessageType
	Timestamp string
	Sender    string
	Recipient string
	RequestID string
	Depth     string
}

// SignRequest signs a request.
func (k Key) SignRequest(r Request, body []byte) Signature {
	return k.sign(body, string(r.Kind), r.Timestamp, r.Sender, r.Recipient, r.RequestID, r.Depth)
}

// SignAnswer signs the answer to the request that had the given signature.
func (k Key) SignAnswer(request Signature, status int, body []byte) Signature {
	return k.sign(body, "RESPONSE", request.hex(), strconv.Itoa(status))
}

func (k Key) sign(body []byte, lines ...string) (sum Signature) {
	head := append(make([]byte, 0, 256), scheme+"\n"...)
	for _, line := range lines {
		head = append(head, line...)
		head = append(head, '\n')
	}
	mac := hmac.New(sha256.New, k)
	mac.Write(head)
	mac.Write(body)
	mac.Sum(sum[:0])
	return sum
}

// Equal compares in constant time.
func (s Signature) Equal(other Signature) bool { return hmac.Equal(s[:], other[:]) }

// Header returns the value of the signature header.
func (s Signature) Header() string { return prefix + s.hex() }

func (s Signature) hex() string { return hex.EncodeToString(s[:]) }

// ParseSignature reads the signature header. The digits may be of either case.
func ParseSignature(header string) (Signature, error) {
	digits, ok := strings.CutPrefix(header, prefix)
	sum, err := hex.DecodeString(digits)
	if !ok || err != nil || len(sum) != sha256.Size {
		return Signature{}, errors.New("X-AIGP-Signature is not hmac-sha256= and 64 hexadecimal digits")
	}
	return Signature(sum), nil
}

// Timestamp formats t for the timestamp header.
func Timestamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

// timestampLayouts are the extended and basic forms of ISO 8601, with each way to write a zone. Each of them also
// accepts fractional seconds.
var timestampLayouts = []string{
	time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04:05Z0700", "2006-01-02T15:04:05Z07",
	"20060102T150405Z0700", "20060102T150405Z07", "20060102T150405",
}

// ParseTimestamp reads an ISO 8601 time. One with no zone is in UTC.
func ParseTimestamp(header string) (time.Time, error) {
	for _, layout := range timestampLayouts {
		if t, err := time.Parse(layout, header); err == nil {
			return t, nil
		}
	}
	return time.Time{}, errors.New("X-AIGP-Timestamp is not an ISO 8601 date and time")
}

// CheckFresh returns an error if t is more than MaxSkew from now. The error gives the difference.
func CheckFresh(t, now time.Time) error {
	off := now.Sub(t)
	if off.Abs() <= MaxSkew {
		return nil
	}
	direction := "behind"
	if off < 0 {
		direction = "ahead of"
	}
	distance := off.Abs().Round(time.Second)
	return fmt.Errorf("the timestamp is %s %s this clock; at most %s is allowed", distance, direction, MaxSkew)
}
