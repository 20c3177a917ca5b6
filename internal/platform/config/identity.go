package config

import (
	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol/identity"
)

// identities reads the private keys of this process.
func (l *loader) identities() []identity.Private {
	list := l.root.Get("identity")
	var keys []identity.Private
	for _, v := range keyList(list) {
		if !IsReference(v.Text()) {
			v.Problem("must be file:PATH or env:NAME, with no space after the colon, " +
				"and name the private key that `imdp keygen FILE` wrote")
			continue
		}
		key, err := identity.ParsePrivate(l.Text(v))
		if err != nil {
			v.Problem("%v", err)
			continue
		}
		l.claimPublic(v, key.Public(), list.Key())
		keys = append(keys, key)
	}
	return keys
}

// publicKeys reads the public keys of another party.
func (l *loader) publicKeys(list yamlfile.Value) []identity.Public {
	var keys []identity.Public
	for _, v := range keyList(list) {
		key, err := identity.ParsePublic(l.Text(v))
		if err != nil {
			v.Problem("%v", err)
			continue
		}
		l.claimPublic(v, key, list.Key())
		keys = append(keys, key)
	}
	if len(keys) > 0 && !l.hasIdentity() && !l.lacksIdentity {
		// One problem is enough, however many apps have public keys.
		l.lacksIdentity = true
		list.Problem("cannot be used without `identity`; run `imdp keygen FILE`, and add `identity: [file:FILE]`")
	}
	return keys
}

// hasIdentity reports whether the file tries to give an identity, even one that does not load.
func (l *loader) hasIdentity() bool { return given(l.root.Get("identity")) }

// given reports whether a setting that should be a list is neither absent nor empty.
func given(list yamlfile.Value) bool { return list.IsSet() && (!list.IsList() || len(list.List()) > 0) }

func keyList(list yamlfile.Value) []yamlfile.Value {
	items := list.List()
	if len(items) > identity.MaxKeys {
		list.Problem("has %d keys; the limit is %d, so remove those that are out of use", len(items), identity.MaxKeys)
		return nil
	}
	return items
}

// claimPublic refuses a key that another party has too.
func (l *loader) claimPublic(v yamlfile.Value, key identity.Public, party string) {
	if first, ok := l.owners[key]; !ok {
		l.owners[key] = holder{party, v.Key()}
	} else if first.party != party {
		v.Problem("is the same key as %s, so one party could pose as the other; "+
			"give each its own with `imdp keygen`", first.key)
	}
}
