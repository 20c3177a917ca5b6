package identity

import (
	"crypto/ecdh"
	"crypto/sha256"
	"encoding/base32"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
)

const (
	publicPrefix  = "imdp_public_"
	privatePrefix = "imdp_private_"
	checksumSize  = 4
	hidden        = "[private key]"
)

var (
	encoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)
	// privateText also matches a key that was cut short or mistyped.
	privateText = regexp.MustCompile(privatePrefix + "[A-Za-z0-9]{16,}")
)

// No error repeats the text that was parsed, which may be a secret. Each reads well after the name of a setting.
var (
	errPrivateForPublic = errors.New("is a private key, which must stay on its own host; " +
		"give the public key that `imdp keygen --public FILE` prints")
	errPublicForPrivate = errors.New("is a public key; give the file that `imdp keygen FILE` wrote")
	errNotPublic        = errors.New("is not a public key; `imdp keygen` prints one, which starts with " + publicPrefix)
	errNotPrivate       = errors.New("is not a private key; `imdp keygen FILE` writes one")
	errSeveral          = errors.New("has several lines; give each key a file of its own")
	errDamaged          = errors.New("is mistyped or cut short, since its checksum does not match; copy it again")
	errLowOrder         = errors.New("is a point of low order, from which anyone could derive the keys; " +
		"make a key with `imdp keygen`")
	errNotCanonical = errors.New("is not the canonical form of an X25519 point; make a key with `imdp keygen`")
)

// The points whose order is at most 8, on the curve or its twist, as little-endian numbers: 0, 1, the two of order 8,
// and the largest canonical value. Looking for them is far cheaper than a trial key exchange.
var lowOrder = []string{
	"0000000000000000000000000000000000000000000000000000000000000000",
	"0100000000000000000000000000000000000000000000000000000000000000",
	"e0eb7a7c3b41b8ae1656e3faf19fc46ada098deb9c32b1fd866205165f49b800",
	"5f9c95bca3508c24b1d0b1559c83ef5b04445cc4581c8e86d8224eddd09f1157",
	"ecffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff7f",
}

// prime is 2^255 - 19, in big-endian order.
var prime = must(hex.DecodeString("7fffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffed"))

// ParsePublic reads a public key. It refuses a point of low order, and any second spelling of a point.
func ParsePublic(text string) (Public, error) {
	if HoldsPrivate(text) {
		return Public{}, errPrivateForPublic
	}
	point, err := decode(text, publicPrefix, errNotPublic)
	if err != nil {
		return Public{}, err
	}
	bigEndian := slices.Clone(point)
	slices.Reverse(bigEndian)
	switch {
	case slices.Compare(bigEndian, prime) >= 0:
		return Public{}, errNotCanonical
	case slices.Contains(lowOrder, hex.EncodeToString(point)):
		return Public{}, errLowOrder
	}
	return Public{[keySize]byte(point)}, nil
}

// ParsePrivate reads a private key.
func ParsePrivate(text string) (Private, error) {
	if _, err := ParsePublic(text); err == nil {
		return Private{}, errPublicForPrivate
	}
	scalar, err := decode(text, privatePrefix, errNotPrivate)
	if err != nil {
		return Private{}, err
	}
	return Private{must(ecdh.X25519().NewPrivateKey(scalar))}, nil
}

// decode returns the bytes of the key in text, which may be a whole file with a BOM, blank lines and # comments.
func decode(text, prefix string, errOtherKind error) ([]byte, error) {
	var lines []string
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	switch {
	case len(lines) == 0 || !strings.HasPrefix(lines[0], prefix):
		return nil, errOtherKind
	case len(lines) > 1:
		return nil, errSeveral
	}
	data, err := encoding.DecodeString(lines[0][len(prefix):])
	// Encoding the key again checks the checksum, and also the spare bits of the last character.
	if err != nil || len(data) < keySize || encode(prefix, data[:keySize]) != lines[0] {
		return nil, errDamaged
	}
	return data[:keySize], nil
}

func encode(prefix string, key []byte) string {
	sum := sha256.Sum256(append([]byte(prefix), key...))
	return prefix + encoding.EncodeToString(slices.Concat(key, sum[:checksumSize]))
}

// String returns the key's text, which needs no quotes in YAML or in a shell.
func (p Public) String() string { return encode(publicPrefix, p.point[:]) }

// MarshalText writes the key as String does.
func (p Public) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads the key as ParsePublic does.
func (p *Public) UnmarshalText(text []byte) (err error) {
	*p, err = ParsePublic(string(text))
	return err
}

// Short returns the start of the key's text, which is enough for a person to tell keys apart.
func (p Public) Short() string { return p.String()[:len(publicPrefix)+8] }

// Reveal returns the text of a key file, without a final line feed.
func (p Private) Reveal() string { return encode(privatePrefix, p.key.Bytes()) }

func (Private) String() string { return hidden }

// Format hides the value from every formatting verb, even a wrong one such as %d.
func (Private) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, hidden) }

// MarshalText hides the value from JSON, YAML and logs.
func (Private) MarshalText() ([]byte, error) { return []byte(hidden), nil }

// HoldsPrivate reports whether there is a private key, or a part of one, anywhere in text.
func HoldsPrivate(text string) bool { return privateText.MatchString(text) }

// Redact replaces each private key in text.
func Redact(text string) string { return privateText.ReplaceAllLiteralString(text, hidden) }
