package govclient

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"

	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
)

// Seal encrypts the user token of a delegation for the store. A deleted row lives on in write-ahead logs and backups,
// and a token there could still be used. The key comes from the one that signs for governance, which all replicas have.
func (c *Client) Seal(token protocol.UserToken, id protocol.ID) []byte {
	return tokenCipher(c.Server().SigningKey()).Seal(nil, nil, []byte(token), []byte(id))
}

// Unseal reverses Seal. It returns "" if there is no token, or if its key has been removed from the config.
func (c *Client) Unseal(sealed []byte, id protocol.ID) protocol.UserToken {
	for _, key := range c.Server().Keys {
		if token, err := tokenCipher(key).Open(nil, nil, sealed, []byte(id)); err == nil {
			return protocol.UserToken(token)
		}
	}
	return ""
}

func tokenCipher(key *signedhttp.Key) cipher.AEAD {
	// These calls fail only for a wrong size of key or block.
	derived, _ := hkdf.Key(sha256.New, key.Key, nil, "imdp user_token at rest", 32)
	block, _ := aes.NewCipher(derived)
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}
