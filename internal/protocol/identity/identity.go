// Package identity holds the X25519 key pairs of apps and of governance, and derives from two of them the HMAC key of
// that pair of parties. It does no I/O.
package identity

import (
	"crypto/ecdh"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"

	"imdp/internal/protocol/signing"
)

// MaxKeys bounds the identities of one party, and so its public keys. A receiver may have to try every pair of them.
const MaxKeys = 4

const (
	keySize    = 32
	pairScheme = "IMDP-PAIR-KEY-V1"
)

// Private is one identity of a party. It prints and marshals as [private key]; only Reveal gives its value.
// The zero value cannot be used.
type Private struct{ key *ecdh.PrivateKey }

// Public is the public key of an identity. It can be compared with ==.
type Public struct{ point [keySize]byte }

// Generate returns a new identity.
func Generate() Private { return Private{must(ecdh.X25519().GenerateKey(rand.Reader))} }

// Public returns the key that other parties need to know.
func (p Private) Public() Public { return Public{[keySize]byte(p.key.PublicKey().Bytes())} }

// PublicKeys returns the public key of each identity.
func PublicKeys(identities []Private) []Public {
	var keys []Public
	for _, private := range identities {
		keys = append(keys, private.Public())
	}
	return keys
}

// PairKey derives the HMAC key between self, which has this identity, and other, which has the given public key.
// The other party derives the same key from its own identity.
func (p Private) PairKey(self, other string, theirs Public) signing.Key {
	secret := must(p.key.ECDH(must(ecdh.X25519().NewPublicKey(theirs.point[:]))))
	// Neither an app id nor a key's text can hold a line feed, so no two pairs have the same lines.
	first := self + "\n" + p.Public().String() + "\n"
	second := other + "\n" + theirs.String() + "\n"
	if other < self {
		first, second = second, first
	}
	return must(hkdf.Key(sha256.New, secret, nil, pairScheme+"\n"+first+second, keySize))
}

// must is for calls that fail only on a key of the wrong length or of low order, and no such key is ever parsed.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
