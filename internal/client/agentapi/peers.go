package agentapi

import (
	"time"

	"imdp/internal/capability/manifest"
	"imdp/internal/protocol"
	"imdp/internal/protocol/identity"
)

// Offer is one capability of one peer.
type Offer struct {
	AppID string `json:"app_id"`
	*manifest.Capability
	// LeftOut is set, in the answer to ?all=true, for an offer that the caller could never be allowed to use.
	LeftOut *LeftOut `json:"left_out,omitzero"`
}

// LeftOut says why governance would deny every delegation of an offer by one caller.
type LeftOut struct {
	ReasonCode protocol.ReasonCode `json:"reason_code"`
	Reason     string              `json:"reason"`
}

// Capabilities answers GET /v1/capabilities.
type Capabilities struct {
	Capabilities []Offer `json:"capabilities"`
	// Unavailable lists the peers whose manifests are not known.
	Unavailable []PeerProblem `json:"unavailable"`
}

// PeerProblem says why a peer's manifest is not known.
type PeerProblem struct {
	AppID   string `json:"app_id"`
	Message string `json:"message"`
}

// Peers answers GET /v1/peers. It covers only the calls that this process has made or taken since it started.
type Peers struct {
	Peers      []Peer `json:"peers"`
	Governance Peer   `json:"governance"`
	// Watch is nil from a sidecar of the first release.
	Watch *Watch `json:"watch,omitzero"`
	// NotifyProblems describes the notifications that are overdue or were given up.
	NotifyProblems []string `json:"notify_problems,omitzero"`
}

// Peer is the state of a peer, or of governance, at the last call to it.
type Peer struct {
	AppID  string     `json:"app_id"`
	URL    string     `json:"url"`
	Source PeerSource `json:"source,omitzero"`
	// Reachable is nil until the party has been called.
	Reachable   *bool     `json:"reachable"`
	LastContact time.Time `json:"last_contact,omitzero"`
	LastError   string    `json:"last_error,omitzero"`
	Keys        []PeerKey `json:"keys"`
}

// PeerKey is one shared or derived key. An old key can be removed once it does not sign and the party has stopped
// using it.
type PeerKey struct {
	Fingerprint string `json:"fingerprint"`
	Signs       bool   `json:"signs"`
	// A derived key comes from the sidecar's identity with the public key Identity, and from the party's PublicKey.
	// Both are nil for a shared key.
	Identity  *identity.Public `json:"identity,omitzero"`
	PublicKey *identity.Public `json:"public_key,omitzero"`
	// LastReceived is when the party last signed a request with this key.
	LastReceived time.Time `json:"last_received,omitzero"`
	// LastSent is when the party last accepted a request signed with it.
	LastSent time.Time `json:"last_sent,omitzero"`
}
