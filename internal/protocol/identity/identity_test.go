package identity

import (
	"bytes"
	"crypto/ecdh"
	"encoding/hex"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/project"
)

// vector is one test vector of docs/reference/protocol.md. Its values are as the page writes them.
type vector struct {
	ids, privates, publics [2]string
	secret, key            string
}

func vectors(t *testing.T) []vector {
	page, err := os.ReadFile(project.Path("docs/reference/protocol.md"))
	require.NoError(t, err)
	const party = `app id +(\S+)\n +private +(\S+)\n +public +(\S+)\n`
	pattern := regexp.MustCompile(party + party + `shared secret +(\S+)\npair key +(\S+)\n`)
	var all []vector
	for _, m := range pattern.FindAllStringSubmatch(string(page), -1) {
		all = append(all, vector{[2]string{m[1], m[4]}, [2]string{m[2], m[5]}, [2]string{m[3], m[6]}, m[7], m[8]})
	}
	require.Len(t, all, 2)
	return all
}

func unhex(text string) []byte { return must(hex.DecodeString(text)) }

func TestBothSidesDeriveTheManualsVectors(t *testing.T) {
	for _, v := range vectors(t) {
		for self, other := range []int{1, 0} {
			private, err := ParsePrivate(encode(privatePrefix, unhex(v.privates[self])))
			require.NoError(t, err)
			assert.Equal(t, v.publics[self], private.Public().String())
			theirs, err := ParsePublic(v.publics[other])
			require.NoError(t, err)
			assert.Equal(t, v.key, hex.EncodeToString(private.PairKey(v.ids[self], v.ids[other], theirs)))
		}
	}
}

func TestAPairKeyDependsOnBothNamesAndBothKeys(t *testing.T) {
	a, b, c := Generate(), Generate(), Generate()
	key := a.PairKey("a", "bc", b.Public())
	assert.NotEqual(t, key, a.PairKey("ab", "c", b.Public()), "the same letters, split elsewhere")
	assert.NotEqual(t, key, a.PairKey("bc", "a", b.Public()), "the names exchanged")
	assert.NotEqual(t, key, a.PairKey("A", "bc", b.Public()))
	assert.NotEqual(t, key, a.PairKey("a", "bc", c.Public()))
	assert.NotEqual(t, key, c.PairKey("a", "bc", b.Public()))
}

func TestPointsOfLowOrderAreRefused(t *testing.T) {
	for _, point := range lowOrder {
		_, err := Generate().key.ECDH(must(ecdh.X25519().NewPublicKey(unhex(point))))
		require.Error(t, err, "the standard library must agree that %s has low order", point)
		_, err = ParsePublic(encode(publicPrefix, unhex(point)))
		assert.ErrorIs(t, err, errLowOrder)
	}
}

func TestAPointHasOneSpelling(t *testing.T) {
	withTopBit := Generate().Public().point
	withTopBit[keySize-1] |= 0x80
	// These stand for 0, 1 and 9, beyond the prime.
	beyond := strings.Repeat("ff", 30) + "7f"
	for _, point := range [][]byte{withTopBit[:], unhex("ed" + beyond), unhex("ee" + beyond), unhex("f6" + beyond)} {
		_, err := ParsePublic(encode(publicPrefix, point))
		assert.ErrorIs(t, err, errNotCanonical)
	}
}

func TestEveryTypingMistakeIsNoticed(t *testing.T) {
	text := vectors(t)[0].publics[0]
	for i := range text {
		mistakes := []string{text[:i], text[:i] + text[i+1:], text[:i] + "a" + text[i:]}
		for _, c := range "abcdefghijklmnopqrstuvwxyz0123456789A" {
			mistakes = append(mistakes, text[:i]+string(c)+text[i+1:])
		}
		for _, mistake := range mistakes {
			_, err := ParsePublic(mistake)
			require.Equal(t, mistake == text, err == nil, mistake)
		}
	}
}

func TestEachKindOfKeyIsRecognisedInTheOthersPlace(t *testing.T) {
	private := Generate()
	_, err := ParsePublic(private.Reveal())
	assert.ErrorIs(t, err, errPrivateForPublic)
	_, err = ParsePrivate(private.Public().String())
	assert.ErrorIs(t, err, errPublicForPrivate)
	_, err = ParsePublic(strings.Replace(private.Reveal(), privatePrefix, publicPrefix, 1))
	assert.ErrorIs(t, err, errDamaged, "the checksum covers the prefix")
	_, err = ParsePrivate(private.Reveal() + "\n" + Generate().Reveal())
	assert.ErrorIs(t, err, errSeveral)
}

func TestAKeyFileMayBeSavedInAnyUsualWay(t *testing.T) {
	private := Generate()
	for _, form := range []string{"%s", "%s\n", "\ufeff%s\r\n", "\ufeff# refunds\r\n\r\n  %s # made in May\r\n\r\n"} {
		parsed, err := ParsePrivate(fmt.Sprintf(form, private.Reveal()))
		require.NoError(t, err, form)
		assert.Equal(t, private.Public(), parsed.Public())
	}
}

func TestPrivateKeysDoNotPrint(t *testing.T) {
	private := Generate()
	for _, verb := range []string{"%v", "%+v", "%#v", "%s", "%q", "%d", "%x"} {
		assert.Equal(t, hidden, fmt.Sprintf(verb, private))
	}
	assert.Equal(t, `["[private key]"]`, string(protocol.Marshal([]Private{private})))
	// fmt cannot call the methods of an unexported field.
	asNumbers := strings.Trim(fmt.Sprintf("%d", private.key.Bytes()), "[]")
	assert.NotContains(t, fmt.Sprint(struct{ p Private }{private}), asNumbers)
	assert.Equal(t, "keys/[private key].key", Redact("keys/"+private.Reveal()+".key"))
	assert.False(t, HoldsPrivate("env:IMDP_PRIVATE_KEY file:imdp_private_key"))
}

func FuzzParse(f *testing.F) {
	private := Generate()
	for _, seed := range []string{"", publicPrefix, private.Reveal(), "# a\n" + private.Public().String() + "\r\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if public, err := ParsePublic(text); err == nil {
			assert.Contains(t, text, public.String())
		}
		if parsed, err := ParsePrivate(text); err == nil {
			assert.Contains(t, text, parsed.Reveal())
			assert.NotContains(t, Redact(text), parsed.Reveal())
		}
	})
}

// Random text never has the right checksum, so this test makes its text from a point.
func FuzzEveryAcceptedPointGivesAKey(f *testing.F) {
	private := Generate()
	for _, point := range lowOrder {
		f.Add(unhex(point))
	}
	f.Add(bytes.Repeat([]byte{9}, keySize))
	f.Fuzz(func(t *testing.T, point []byte) {
		if public, err := ParsePublic(encode(publicPrefix, point)); err == nil {
			assert.Len(t, private.PairKey("a", "b", public), keySize)
		}
	})
}
