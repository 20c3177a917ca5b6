package check_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/cli/check"
	"imdp/internal/protocol/identity"
	"imdp/internal/test/kit/filetest"
)

// state is a mesh in which the policy lets a use b's capability. Each field is YAML in which {NAME} is the identity of
// that name and <NAME> its public key. An empty field has the value of a mesh of identities.
type state struct {
	governance, entryA, entryB, a, b, rules string
}

const (
	toGovernance = "governance: {url: 'http://127.0.0.1:8700', public_keys: [<g>]}\n"
	sharedA      = "governance: {url: 'http://127.0.0.1:8700', keys: [file:keys/ga]}\n"
	sharedB      = "governance: {url: 'http://127.0.0.1:8700', keys: [file:keys/gb]}\n"
	bothA        = "governance: {url: 'http://127.0.0.1:8700', keys: [file:keys/ga], public_keys: [<g>]}\n"
	peerA        = "peers: [{app_id: a, url: 'http://127.0.0.1:8701', keys: [file:keys/ab]}]\n"
	peerB        = "peers: [{app_id: b, url: 'http://127.0.0.1:8702', keys: [file:keys/ab]}]\n"
	urlA         = "url: 'http://127.0.0.1:8701', "
	urlB         = "url: 'http://127.0.0.1:8702', "
)

func (s state) write(t *testing.T) string {
	dir := t.TempDir()
	var names []string
	for _, name := range []string{"g", "a", "b", "next"} {
		key := identity.Generate()
		filetest.Write(t, dir, "keys/"+name+".key", key.Reveal())
		names = append(names, "{"+name+"}", "file:keys/"+name+".key", "<"+name+">", key.Public().String())
	}
	for name, text := range map[string]string{
		"governance.yaml": fmt.Sprintf("policy: policy.yaml\nlocal: {token: file:keys/t}\n%s\n"+
			"apps:\n- {app_id: a, %s}\n- {app_id: b, %s}\n- {app_id: elsewhere, keys: [file:keys/ge]}",
			cmp.Or(s.governance, "identity: [{g}]"),
			cmp.Or(s.entryA, urlA+"public_keys: [<a>]"), cmp.Or(s.entryB, urlB+"public_keys: [<b>]")),
		"a.yaml": "app_id: a\n" + cmp.Or(s.a, "identity: [{a}]\n"+toGovernance),
		"b.yaml": "app_id: b\nlisten: 127.0.0.1:8702\nlocal: {listen: '127.0.0.1:8712'}\nmanifest: offers.yaml\n" +
			cmp.Or(s.b, "identity: [{b}]\n"+toGovernance),
		"offers.yaml": "capabilities: [{capability_id: c, output_context_type: {context_type: r}, " +
			"run: {command: [sh]}}]",
		"policy.yaml": "originators: [{app_id: a, may_delegate: [{to: b, capabilities: [c]}, " + s.rules + "]}]",
	} {
		filetest.Write(t, dir, name, strings.NewReplacer(names...).Replace(text))
	}
	return dir
}

func TestTheStepsOfAMigrationAndOfARotationPass(t *testing.T) {
	const keysA, keysB = "keys: [file:keys/ga]", "keys: [file:keys/gb]"
	for name, s := range map[string]state{
		"governance has an identity": {entryA: keysA, entryB: keysB, a: sharedA + peerB, b: sharedB + peerA},
		"an app has one before governance": {
			governance: "#", entryA: keysA, entryB: keysB, a: "identity: [{a}]\n" + bothA + peerB, b: sharedB + peerA,
		},
		"an app is listed before it has one": {
			entryA: urlA + keysA + ", public_keys: [<a>]", entryB: keysB, a: sharedA + peerB, b: sharedB + peerA,
		},
		"one app has moved": {
			entryB: keysB, a: "identity: [{a}]\n" + toGovernance + peerB, b: sharedB + peerA,
		},
		"governance dropped the shared key first": {a: "identity: [{a}]\n" + bothA},
		"one peer dropped the shared key first":   {a: "identity: [{a}]\n" + toGovernance + peerB},
		"all have moved":                          {},
		"a next identity is added":                {a: "identity: [{a}, {next}]\n" + toGovernance},
		"peers sign for the next": {
			a: "identity: [{a}, {next}]\n" + toGovernance, entryA: urlA + "public_keys: [<next>, <a>]",
		},
		"the app signs with the next": {
			a: "identity: [{next}]\n" + toGovernance, entryA: urlA + "public_keys: [<next>, <a>]",
		},
		"one sidecar signs for governance's next": {
			governance: "identity: [{g}, {next}]",
			a:          "identity: [{a}]\n" + strings.Replace(toGovernance, "<g>", "<next>, <g>", 1),
		},
		"the rule serves a sub-delegation": {entryA: keysA, a: sharedA, rules: "{to: elsewhere, capabilities: [c]}"},
	} {
		report := check.Check(s.write(t))
		assert.Empty(t, report.Problems, name)
		assert.Empty(t, report.Warnings, name)
	}
}

func TestKeysThatWouldFailADelegationAreProblems(t *testing.T) {
	const keysA, keysB = "keys: [file:keys/ga]", "keys: [file:keys/gb]"
	for want, s := range map[string]state{
		"a.yaml:2: identity: matches none of the public keys": {a: "identity: [{next}]\n" + toGovernance},
		"a.yaml:2: identity: the first key signs, but":        {a: "identity: [{next}, {a}]\n" + toGovernance},
		"apps[0].public_keys: peers sign with the first key":  {entryA: urlA + "public_keys: [<next>, <a>]"},
		"a.yaml:3: governance.public_keys: the first key":     {governance: "identity: [{next}]"},
		"has no `identity`; add it there":                     {governance: "#", entryA: keysA, entryB: keysB},
		"apps[0]: has no `public_keys`":                       {entryA: keysA},
		"governance.keys: the first key is not among":         {a: sharedA},
		"apps[0].url: differs from the public_url":            {entryA: "url: 'https://a.test', public_keys: [<a>]"},
		"apps[1].url: is missing":                             {entryB: "public_keys: [<b>]"},
		"apps[1]: needs `url` and `public_keys`":              {entryB: keysB, b: "identity: [{b}]\n" + sharedB},
		"to: a and b have no key in common":                   {entryB: keysB, b: sharedB},
		"does not list b under `peers`":                       {entryB: keysB, b: sharedB + peerA},
		"b.yaml:5: identity[0]: is also the identity in":      {b: "identity: [{a}]\n" + toGovernance},
		"peers[0]: has no `keys`": {
			entryB: keysB, b: sharedB,
			a: "identity: [{a}]\n" + toGovernance + "peers: [{app_id: b, url: 'http://127.0.0.1:8702'}]",
		},
		"a will not send plain text to b": {
			governance: "identity: [{g}]\nallow_plaintext: true", entryB: "url: 'http://b.test', public_keys: [<b>]",
			b: "identity: [{b}]\nallow_plaintext: true\npublic_url: http://b.test\n" + toGovernance,
		},
	} {
		report := check.Check(s.write(t))
		assert.False(t, report.OK, want)
		assert.Contains(t, report.Problems.Error(), want)
		assert.False(t, identity.HoldsPrivate(report.Problems.Error()), want)
	}
}

func TestAPrivateKeyThatOthersCanReadIsAWarning(t *testing.T) {
	dir := state{}.write(t)
	require.NoError(t, os.Chmod(filepath.Join(dir, "keys/a.key"), 0o644))
	require.NoError(t, os.Chmod(filepath.Join(dir, "keys/b.key"), 0o640))
	report := check.Check(dir)
	assert.True(t, report.OK)
	filetest.RequireProblems(t, report.Warnings, "a.key is a private key, but every user may read it")
}
