package scaffold

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"os"
	"strings"

	"imdp/internal/platform/config"
	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol/identity"
)

// secret makes a random secret in the keys folder, unless it is there, and returns the reference to it.
func (c *changes) secret(name string) string {
	name = keysFolder + "/" + name
	path := c.join(name)
	if _, err := os.Lstat(path); err != nil && c.planned[strings.ToLower(name)] != path {
		random := make([]byte, 32)
		_, _ = rand.Read(random) // It never fails.
		c.addSecret(name, hex.EncodeToString(random))
	}
	return "file:" + name
}

func (c *changes) addSecret(name, text string) {
	c.list = append(c.list, change{path: c.claim(name), data: []byte(text + "\n"), mode: secretMode})
}

func identityFile(party string) string { return keysFolder + "/" + party + ".key" }

// identity makes a party's private key in the keys folder, unless it is there, and returns the public key.
func (c *changes) identity(party string) string {
	name := identityFile(party)
	if _, err := os.Lstat(c.join(name)); err != nil {
		key := identity.Generate()
		c.addSecret(name, key.Text())
		return key.Public().String()
	}
	key, err := config.ReadIdentity(c.join(name))
	if err != nil {
		c.fail(err)
		return ""
	}
	return key.Public().String()
}

// findGovernanceKeys returns governance's public keys, or nil if it has no identity. If its private keys are not on
// this machine, the public ones are copied from a sidecar's config.
func (f *folder) findGovernanceKeys() ([]string, error) {
	var keys []string
	for _, reference := range f.governance.Root().Get("identity").List() {
		// The text is read through a scratch file, so that a key that is missing is not a problem of the real one.
		scratch, _ := yamlfile.Parse(f.governance.Path, nil)
		text := new(config.Resolver).Text(scratch.Root().Override("", reference.Text()))
		key, err := identity.ParsePrivate(text)
		if err != nil {
			return f.copyGovernanceKeys()
		}
		keys = append(keys, key.Public().String())
	}
	return keys, nil
}

func (f *folder) copyGovernanceKeys() ([]string, error) {
	for _, a := range f.apps {
		if keys := a.config.Root().Get("governance").Get("public_keys").Strings(yamlfile.Value.Text); len(keys) > 0 {
			return keys, nil
		}
	}
	return nil, fmt.Errorf("governance's public key is not known: the `identity` of %s cannot be read, "+
		"and no sidecar in the folder has `governance.public_keys`; run init where that key is", f.governance.path)
}
