package protocol

// Watch is the body of WATCH, a long poll. It says what a sidecar already has, and governance answers as soon as it
// has something else.
type Watch struct {
	Envelope
	// Version is the sidecar's release, for operators.
	Version string `json:"version,omitzero"`
	// WantsDirectory is false for a sidecar without an identity, which has no use for one.
	WantsDirectory bool `json:"wants_directory,omitzero"`
	// DirectoryVersion is zero for a sidecar that has no directory yet.
	DirectoryVersion int64 `json:"directory_version,omitzero"`
	// StopsAfter is the Seq of the last Stop that this process has carried out, or zero.
	StopsAfter int64 `json:"stops_after,omitzero"`
}

// WatchAnswer holds what the sender of a Watch lacks. It is empty if nothing changed while the Watch was held.
type WatchAnswer struct {
	Directory *Directory `json:"directory,omitzero"`
	// Stops are in the order of their Seq. If there are more than one answer holds, the next Watch brings them.
	Stops []Stop `json:"stops,omitempty"`
}

// Directory lists the apps of a mesh.
type Directory struct {
	// Version rises with each change.
	Version int64 `json:"version"`
	// Apps are in the order of their ids.
	Apps []DirectoryApp `json:"apps"`
}

// DirectoryApp is one app. An app that only shares secrets has no public key, and may have no URL.
type DirectoryApp struct {
	AppID string `json:"app_id"`
	URL   string `json:"url,omitzero"`
	// PublicKeys are all accepted. The first is the one to sign with.
	PublicKeys []string          `json:"public_keys,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
}

// Stop is governance's order to end one delegation. Its sender and its delegate each get one, and carrying it out
// twice does no harm.
type Stop struct {
	// Seq rises with each order, even after governance's store is restored from a backup.
	Seq          int64  `json:"seq"`
	Originator   string `json:"originator"`
	DelegationID ID     `json:"delegation_id"`
	// Reason is written by governance. It holds no text of an operator's, since it travels up the chain.
	Reason string `json:"reason"`
}
