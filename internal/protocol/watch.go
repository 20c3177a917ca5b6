package protocol

import "time"

// WatchHold is how long governance holds a Watch when it has nothing new.
const WatchHold = 20 * time.Second

// Watch is the body of WATCH, a long poll. It says what a sidecar already has, and governance answers as soon as it
// has something else.
type Watch struct {
	Envelope
	// Version is the sidecar's release, for operators.
	Version string `json:"version,omitzero"`
	// Process is a random name by which governance tells the replicas of an app apart.
	Process string `json:"process,omitzero"`
	// NoWait asks for an answer at once, which shows the sidecar that its watch works.
	NoWait bool `json:"no_wait,omitzero"`
	// DryRun is for tools. It is answered at once, brings no Stops, and does not count as a sidecar's watch.
	DryRun bool `json:"dry_run,omitzero"`
	// WantsDirectory is false for a sidecar without an identity, which has no use for one.
	WantsDirectory bool `json:"wants_directory,omitzero"`
	// DirectoryVersion is zero for a sidecar that has no directory yet.
	DirectoryVersion int64 `json:"directory_version,omitzero"`
	// DirectoryStoreID is the StoreID of that directory.
	DirectoryStoreID string `json:"directory_store_id,omitzero"`
	// WantsPolicy asks for the app's part of the policy. PolicyDigest is that of the part that it has, if any.
	WantsPolicy  bool   `json:"wants_policy,omitzero"`
	PolicyDigest string `json:"policy_digest,omitzero"`
	// WantsTime asks for a reading of governance's clock, by which the age of a Grant is measured.
	WantsTime bool `json:"wants_time,omitzero"`
	// StopsAfter is the Seq of the last Stop that this process has carried out, or zero.
	StopsAfter int64 `json:"stops_after,omitzero"`
}

// Validate checks the form of each field.
func (w *Watch) Validate() *Error {
	return First(
		w.Expect(TypeWatch),
		RequireLabel(w.Version, "/version"),
		Require(w.Process == "" || ValidName(w.Process), "/process", "must be "+NameRule),
		Require(w.DirectoryVersion >= 0, "/directory_version", "must not be negative"),
		RequireLabel(w.PolicyDigest, "/policy_digest"),
		Require(w.StopsAfter >= 0, "/stops_after", "must not be negative"),
	)
}

// WatchAnswer holds what the sender of a Watch lacks. It has no more than the time if nothing changed meanwhile.
type WatchAnswer struct {
	Directory *Directory  `json:"directory,omitzero"`
	Policy    *PolicyPart `json:"policy,omitzero"`
	// Stops are in the order of their Seq. If there are more than one answer holds, the next Watch brings them.
	Stops []Stop `json:"stops,omitempty"`
	// ArrivedAt is when the Watch arrived, in Unix milliseconds on governance's clock.
	ArrivedAt int64 `json:"arrived_at,omitzero"`
}

// Directory lists the apps of a mesh.
type Directory struct {
	// Version rises with each change.
	Version int64 `json:"version"`
	// StoreID names governance's store. A restore keeps it, and a new store has another.
	StoreID string `json:"store_id,omitzero"`
	// Apps are in the order of their ids.
	Apps []DirectoryApp `json:"apps"`
}

// Replaces reports whether a sidecar that holds the given directory should take this one. The versions of different
// stores cannot be compared, so a directory from another store always replaces it.
func (d *Directory) Replaces(storeID string, version int64) bool {
	return d.Version > version || d.Version > 0 && storeID != "" && d.StoreID != storeID
}

// DirectoryApp is one app. An app that only shares secrets has no public key, and may have no URL.
type DirectoryApp struct {
	AppID string `json:"app_id"`
	URL   string `json:"url,omitzero"`
	// PublicKeys are all accepted. The first is the one to sign with.
	PublicKeys []string          `json:"public_keys,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
}
