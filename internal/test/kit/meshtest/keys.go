package meshtest

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"imdp/internal/client/agentapi"
	"imdp/internal/protocol"
	"imdp/internal/protocol/identity"
)

// Keys says how one party's keys appear in the files of a mesh. Its identities are numbered, as in Identity.
type Keys struct {
	// Identity is the party's own `identity`. A sidecar that has one also lists governance's public keys.
	Identity []int
	// Listed are its public keys in governance's `apps`, or, for governance, in the sidecars' `governance.public_keys`.
	Listed []int
	// Shared gives a sidecar `governance.keys`, and an entry in `peers` for every other app.
	Shared bool
	// SharedListed gives an app `keys` in governance's `apps`.
	SharedListed bool
}

// firstKeys returns the keys that a party starts with. A peer that the test plays always shares secrets too.
func (s Spec) firstKeys(app App) *Keys {
	if !s.Identities {
		return &Keys{Shared: true, SharedListed: true}
	}
	return &Keys{Identity: []int{1}, Listed: []int{1}, SharedListed: app.URL != ""}
}

// ChangeKeys changes a party's keys, and writes every config again, which undoes any Edit of them. The processes
// notice within a second or so, or at once through Node.Reload.
func (m *Mesh) ChangeKeys(id string, change func(*Keys)) {
	m.t.Helper()
	change(m.keys[id])
	m.writeConfigs()
}

// Key returns the key that two parties share. Its file is keys/A--B, with the names in alphabetical order.
func Key(a, b string) string { return "key-for-tests-only-0123456789-" + pair(a, b) }

func pair(a, b string) string { return min(a, b) + "--" + max(a, b) }

// sharedKeys writes the key that two parties share, and returns the `keys` that names it.
func (m *Mesh) sharedKeys(a, b string) string {
	m.Write("keys/"+pair(a, b), Key(a, b)+"\n")
	return fmt.Sprintf("keys: [%q]", "file:keys/"+pair(a, b))
}

// identities holds each identity that has been asked for, by the name of its file.
var identities sync.Map

// Identity returns one of a party's identities, which is the same throughout a test run. Spec.Identities gives each
// party number 1. Its file is keys/ID.NUMBER.key.
func Identity(id string, number int) identity.Private {
	private, ok := identities.Load(identityFile(id, number))
	if !ok {
		private, _ = identities.LoadOrStore(identityFile(id, number), identity.Generate())
	}
	return private.(identity.Private)
}

func identityFile(id string, number int) string { return fmt.Sprintf("keys/%s.%d.key", id, number) }

// ownIdentity writes a party's private keys, and returns the line of its config that names them, if it has any.
func (m *Mesh) ownIdentity(id string) string {
	var files []string
	for _, number := range m.keys[id].Identity {
		m.Write(identityFile(id, number), Identity(id, number).Reveal()+"\n")
		files = append(files, "file:"+identityFile(id, number))
	}
	if len(files) == 0 {
		return ""
	}
	return "identity: [" + strings.Join(files, ", ") + "]\n"
}

// publicKeys returns the `public_keys` by which others know a party.
func (m *Mesh) publicKeys(id string) string {
	var keys []string
	for _, number := range m.keys[id].Listed {
		keys = append(keys, Identity(id, number).Public().String())
	}
	return "public_keys: [" + strings.Join(keys, ", ") + "]"
}

// AwaitDirectory waits until the sidecar knows its peers by exactly the public keys that governance's file lists.
// It returns at once for a process that has no identity, and for governance.
func (n *Node) AwaitDirectory() {
	m := n.mesh
	m.t.Helper()
	if n.ID == protocol.GovernanceID || len(m.keys[n.ID].Identity) == 0 {
		return
	}
	Eventually(m.t, n.ID+" has the directory", func() bool {
		known := map[string][]identity.Public{}
		for _, peer := range n.Peers().Peers {
			known[peer.AppID] = publicKeysOf(peer)
		}
		return !slices.ContainsFunc(m.spec.Apps, func(app App) bool {
			isListed := func(key identity.Public, number int) bool { return key == Identity(app.ID, number).Public() }
			return app.ID != n.ID && !slices.EqualFunc(known[app.ID], m.keys[app.ID].Listed, isListed)
		})
	})
}

func publicKeysOf(peer agentapi.Peer) (keys []identity.Public) {
	for _, key := range peer.Keys {
		if key.PublicKey != nil && !slices.Contains(keys, *key.PublicKey) {
			keys = append(keys, *key.PublicKey)
		}
	}
	return keys
}
