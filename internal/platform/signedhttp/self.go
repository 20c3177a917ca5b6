package signedhttp

import (
	"imdp/internal/platform/config"
	"imdp/internal/protocol/identity"
)

// Self is this process's own app id and identities. It has no identity if it only shares secrets.
type Self struct {
	AppID    string
	Identity []identity.Private
}

// Pair names the two public keys from which a key was derived.
type Pair struct{ Own, Theirs identity.Public }

// Party returns another party with all the keys that this process accepts from it: the shared ones, then the one
// derived from the first identity and the first public key, then those of all other pairs. It returns nil if there is
// no key at all.
//
// Deriving a key takes a key exchange, so it reuses the party's keys in known, which may be nil.
func (s Self) Party(appID string, at config.Endpoint, known *Directory) *Party {
	party := NewParty(appID, at.URL, at.Keys)
	for _, own := range s.Identity {
		for _, theirs := range at.PublicKeys {
			pair := Pair{Own: own.Public(), Theirs: theirs}
			key := known.derivedKey(appID, pair)
			if key == nil {
				key = &Key{Key: own.PairKey(s.AppID, appID, theirs), From: &pair}
			}
			party.Keys = append(party.Keys, key)
		}
	}
	if len(party.Keys) == 0 {
		return nil
	}
	return party
}

// derivedKey returns the key that a party has from the given pair, or nil.
func (d *Directory) derivedKey(appID string, pair Pair) *Key {
	if d == nil {
		return nil
	}
	if party := d.Find(appID); party != nil {
		for _, key := range party.Keys {
			if key.From != nil && *key.From == pair {
				return key
			}
		}
	}
	return nil
}
