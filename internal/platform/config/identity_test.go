package config_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/config"
	"imdp/internal/protocol"
	"imdp/internal/protocol/identity"
	"imdp/internal/test/kit/filetest"
)

var own, other, third = identity.Generate(), identity.Generate(), identity.Generate()

const (
	governanceWithIdentity = "policy: p.yaml\nlocal: {token: file:keys/t}\nidentity: [file:own.key]\napps:\n"
	// lowOrderKey is the point 0, with a correct checksum.
	lowOrderKey = "imdp_public_aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaac7rcsxy"
)

// writeWithKeys writes a config beside own.key, other.key and other.pub. In the text, {own}, {other} and {third} stand
// for public keys, and {private} for the private key of other.
func writeWithKeys(t *testing.T, text string) string {
	path := write(t, strings.NewReplacer("{own}", own.Public().String(), "{other}", other.Public().String(),
		"{third}", third.Public().String(), "{private}", other.Reveal()).Replace(text))
	filetest.Write(t, filepath.Dir(path), "own.key", "\ufeff# a comment\r\n"+own.Reveal()+"\r\n")
	filetest.Write(t, filepath.Dir(path), "other.key", other.Reveal())
	filetest.Write(t, filepath.Dir(path), "other.pub", other.Public().String()+"\n")
	return path
}

func TestASidecarWithAnIdentityNeedsNoSharedKey(t *testing.T) {
	t.Setenv("NEXT", third.Reveal())
	path := writeWithKeys(t, `app_id: a
identity: [file:own.key, env:NEXT]
governance: {url: "https://g.test", public_keys: [file:other.pub]}
peers: [{app_id: b, url: "https://near.test"}]`)
	c, err := config.LoadSidecar(path, nil)
	require.NoError(t, err)
	assert.Equal(t, []identity.Public{own.Public(), third.Public()}, identity.PublicKeys(c.Identity))
	assert.Equal(t, config.Endpoint{URL: "https://g.test", PublicKeys: []identity.Public{other.Public()}}, c.Governance)
	assert.Equal(t, []config.Peer{{AppID: "b", Endpoint: config.Endpoint{URL: "https://near.test"}}}, c.Peers)
	dir := filepath.Dir(path)
	assert.ElementsMatch(t, []string{path, filepath.Join(dir, "own.key"), filepath.Join(dir, "other.pub")}, c.Files())
}

func TestTheDirectoryIsSortedAndHoldsNoSecret(t *testing.T) {
	c, err := config.LoadGovernance(writeWithKeys(t, governanceWithIdentity+`
  - {app_id: b, keys: [file:keys/b]}
  - {app_id: a, url: "https://a.test/", public_keys: [{other}, {third}], keys: [file:keys/a], labels: {tier: 007}}`), nil)
	require.NoError(t, err)
	assert.Equal(t, []protocol.DirectoryApp{
		{
			AppID:      "a",
			URL:        "https://a.test",
			PublicKeys: []string{other.Public().String(), third.Public().String()},
			Labels:     map[string]string{"tier": "007"},
		},
		{AppID: "b"},
	}, config.DirectoryApps(c.Apps))
}

func requireRefusedUnprinted(t *testing.T, err error, want ...string) {
	t.Helper()
	filetest.RequireProblems(t, err, want...)
	assert.Contains(t, err.Error(), "c.yaml")
	for _, key := range []string{own.Reveal(), other.Reveal(), other.Public().String(), lowOrderKey} {
		assert.NotContains(t, err.Error(), key[20:40])
	}
}

func TestBadAppsAreRefused(t *testing.T) {
	const first = "  - {app_id: a, url: 'https://a.test', public_keys: [{third}]}\n"
	const url = "url: 'https://b.test', "
	const good = url + "public_keys: [{other}], "
	var manyLabels string
	for i := range 17 {
		manyLabels += fmt.Sprintf("l%d: x, ", i)
	}
	for entry, want := range map[string]string{
		url + "public_keys: [nonsense]":                 "6: apps[1].public_keys[0]: is not a public key",
		url + "public_keys: [{other}a]":                 "is mistyped or cut short",
		url + "public_keys: [" + lowOrderKey + "]":      "low order",
		url + "public_keys: [{third}]":                  "the same key as apps[0].public_keys[0]",
		url + "public_keys: [{own}]":                    "the same key as identity[0]",
		url + "public_keys: [{private}]":                "6: apps[1].public_keys[0]: is a private key",
		url + "public_keys: [file:other.key]":           "must stay on its own host",
		url + "public_keys: [file:{private}]":           "never written in this file",
		url + "public_keys: {private}":                  "must be a list",
		url + "public_keys: [a, b, c, d, e]":            "the limit is 4",
		url + "public_keys: []":                         "unless `public_keys`",
		"keys: [file:other.key]":                        "is never shared",
		"keys: [file:other.pub]":                        "is no secret",
		"public_keys: [{other}]":                        "apps[1].url: is missing",
		"url: 'http://b.test', public_keys: [{other}]":  "allow_plaintext",
		good + "{private}":                              "[private key]: is not a known key",
		good + "x: *{private}":                          "unknown anchor",
		good + "labels: {key: {private}}":               "labels.key: is a private key",
		good + "labels: {{private}: x}":                 "labels.[private key]: must have a name",
		good + "labels: {team: ''}":                     "not empty",
		good + "labels: [team]":                         "must be a mapping",
		good + "labels: {" + manyLabels + "another: x}": "has 18 labels",
	} {
		t.Run(want, func(t *testing.T) {
			path := writeWithKeys(t, governanceWithIdentity+first+"  - {app_id: b, "+entry+"}")
			_, err := config.LoadGovernance(path, nil)
			requireRefusedUnprinted(t, err, want)
		})
	}
}

func TestBadIdentitiesAreRefused(t *testing.T) {
	const start = "app_id: a\ngovernance: {url: 'https://g.test', public_keys: [{third}]}\n"
	t.Setenv("THIRD", third.Reveal())
	for line, want := range map[string]string{
		"":                           "2: governance.public_keys: cannot be used without `identity`",
		"identity: []":               "without `identity`",
		"identity: [{private}]":      "3: identity[0]: is a private key, which is never written",
		"identity: {private}":        "must be a list",
		"identity: [{other}]":        "must be file:PATH or env:NAME",
		"identity: [file:other.pub]": "is a public key",
		"identity: [file:keys/x]":    "is not a private key",
		"identity: [file:gone]":      "no such file",
		"identity: [env:THIRD]":      "the same key as identity[0]",
	} {
		t.Run(want, func(t *testing.T) {
			_, err := config.LoadSidecar(writeWithKeys(t, start+line), nil)
			requireRefusedUnprinted(t, err, want)
		})
	}
}

func TestTheDirectoryIsBounded(t *testing.T) {
	_, err := config.LoadGovernance(writeWithKeys(t, governanceWithIdentity+strings.Repeat("  -\n", 10_001)), nil)
	filetest.RequireProblems(t, err, "apps: has 10001 apps; the limit is 10000")

	// An alias makes a large directory out of a small file.
	var text strings.Builder
	fmt.Fprintf(&text, "x-url: &url https://a.test/%s\n%s", strings.Repeat("x", 1<<20), governanceWithIdentity)
	for i := range 8 {
		fmt.Fprintf(&text, "  - {app_id: a%d, url: *url, public_keys: [%s]}\n", i, identity.Generate().Public())
	}
	_, err = config.LoadGovernance(writeWithKeys(t, text.String()), nil)
	filetest.RequireProblems(t, err, "apps: makes a directory of 8.0 MiB")
}

func BenchmarkLoadGovernanceWith1000Apps(b *testing.B) {
	text := governanceWithIdentity
	for i := range 1000 {
		text += fmt.Sprintf("  - {app_id: a%d, url: 'https://a%[1]d.test', public_keys: [%s], labels: {team: t}}\n",
			i, identity.Generate().Public())
	}
	dir := b.TempDir()
	filetest.Write(b, dir, "own.key", own.Reveal())
	path := filetest.Write(b, dir, "c.yaml", text)
	for b.Loop() {
		_, err := config.LoadGovernance(path, nil)
		require.NoError(b, err)
	}
}
