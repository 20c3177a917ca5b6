package agentapi

import "time"

// WatchState says whether the directory and orders to stop can reach a sidecar.
type WatchState string

// The states of a watch. It is unsupported while governance is a release that has no such route.
const (
	WatchConnecting  WatchState = "connecting"
	WatchUp          WatchState = "up"
	WatchDown        WatchState = "down"
	WatchUnsupported WatchState = "unsupported"
)

// Watch is the state of a sidecar's long poll to governance.
type Watch struct {
	State     WatchState `json:"state"`
	Since     time.Time  `json:"since"`
	LastError string     `json:"last_error,omitzero"`
	// DirectoryVersion is zero if no directory is in force.
	DirectoryVersion int64 `json:"directory_version,omitzero"`
	// Problems say which entries of that directory cannot be used, and why.
	Problems []string `json:"problems,omitempty"`
}

// PeerSource says where a sidecar has a peer's URL and keys from.
type PeerSource string

// The sources. A peer from both has its URL from `peers`, and derived keys from the directory.
const (
	FromConfig    PeerSource = "config"
	FromDirectory PeerSource = "directory"
	FromBoth      PeerSource = "both"
)
