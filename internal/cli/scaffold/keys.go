package scaffold

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"os"
	"strconv"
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
		c.addSecret(name, key.Reveal())
		return key.Public().String()
	}
	public, err := publicKeyOf("file:"+name, c.join("governance.yaml"))
	if err != nil {
		c.fail(fmt.Errorf("%s %w", c.join(name), err))
	}
	return public
}

// publicKeyOf returns the public half of the private key that a reference in the given config names.
func publicKeyOf(reference, configPath string) (string, error) {
	// The reference is read from a copy, so that a key that is missing does not become a problem of the config.
	file, err := yamlfile.Parse(configPath, []byte(strconv.Quote(reference)))
	if err != nil {
		return "", err
	}
	key, err := identity.ParsePrivate(new(config.Resolver).Text(file.Root()))
	if err != nil {
		return "", err
	}
	return key.Public().String(), nil
}

// findGovernanceKeys returns governance's public keys, or nil if it has no identity. If its private keys are not on
// this machine, the public ones are copied from a sidecar's config.
func (f *folder) findGovernanceKeys() ([]string, error) {
	var keys []string
	for _, reference := range f.governance.Root().Get("identity").List() {
		key, err := publicKeyOf(reference.Text(), f.governance.Path)
		if err != nil {
			return f.copyGovernanceKeys()
		}
		keys = append(keys, key)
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
