// Package config loads the settings of a sidecar and of the governance server from their file, from IMDP_* variables
// and from flags. It reads the secrets and certificates that they name, and writes nothing. Its errors are
// yamlfile.Problems.
package config

import (
	"crypto/sha256"
	"time"

	"imdp/internal/protocol/identity"
)

// Common holds the settings that a sidecar and the governance server share.
type Common struct {
	// File is the absolute path of the config file.
	File   string
	Listen string
	// Store is an absolute SQLite path, or a PostgreSQL URL that may hold a password: never print it.
	Store          string
	Local          Local
	TLS            TLS
	AllowPlaintext bool
	ShutdownGrace  time.Duration
	Retention      time.Duration
	Log            Log
	Limits         Limits
	// Lease is how long other replicas wait for a silent replica before they take over its work.
	Lease time.Duration
	// Identity is empty for a party that only shares secrets. The first key signs; any verifies.
	Identity []identity.Private
	// CADigest identifies the content of the file TLS.CA, so that a reload can tell that it has changed.
	CADigest [sha256.Size]byte
	// Notify lists the receivers of notifications.
	Notify []Receiver

	files []string
}

// Files lists every file that loading read: the config, its secrets and its certificates.
func (c *Common) Files() []string { return c.files }

// Local is the listener for the agent and the operator.
type Local struct {
	Listen    string
	PublicURL string
	// Token is empty for a sidecar that only serves. Its local API then accepts only the tokens of tasks.
	Token Secret
	TLS   TLS
	// MetricsToken, if set, reads /metrics and nothing else.
	MetricsToken Secret
}

// TLS holds absolute paths. Cert and Key serve HTTPS; CA verifies the servers that are called.
type TLS struct{ Cert, Key, CA string }

// Log says what is logged and how. Format is auto, json or text.
type Log struct{ Level, Format string }

// Limits bounds what a process takes in.
type Limits struct {
	MaxBody     int64
	MaxNesting  int
	MaxChildren int
	// BytesInFlight bounds the payloads that one budget holds in memory at once. It is at least MaxBody.
	BytesInFlight int64
	// MaxPending bounds the delegations that one peer has not yet accepted.
	MaxPending int
	// MaxRequests bounds the new delegations being taken in at once.
	MaxRequests int
	// MaxConnections bounds the open connections of each listener.
	MaxConnections int
	// ReadTimeout bounds the wait for a request's headers, and any silence within its body.
	ReadTimeout time.Duration
}

// Sidecar is the configuration of `imdp serve`.
type Sidecar struct {
	Common
	AppID     string
	PublicURL string
	// Manifest is an absolute path, or "" for a sidecar that serves nothing.
	Manifest   string
	Governance Endpoint
	Peers      []Peer
	// ModelGateways are where the agent's metered model calls go.
	ModelGateways []ModelGateway
}

// Endpoint is another party's address, the keys shared with it, and its public keys. In each list the first key
// signs, and any verifies.
type Endpoint struct {
	// URL has no trailing slash.
	URL        string
	Keys       []Secret
	PublicKeys []identity.Public
}

// Peer is another app's sidecar. Its public keys come from the directory, and never from this entry. It may lack Keys
// if this sidecar has an identity, and then only replaces the URL that the directory gives.
type Peer struct {
	AppID string
	Endpoint
	// CallbackURLs are where the peer may ask for results, beside the result route under URL.
	CallbackURLs []string
}

// Governance is the configuration of `imdp governance`.
type Governance struct {
	Common
	Access
	// Policy is an absolute path.
	Policy string
	// Users is nil unless callers may prove their user with a token.
	Users *Users
	// Apps is nil if the file has no list of apps, and empty for `apps: []`.
	Apps []App
}

// App is a sidecar that may call the governance server. It has Keys, PublicKeys or both.
type App struct {
	AppID string
	// URL has no trailing slash. It may be empty for an app without public keys.
	URL        string
	Keys       []Secret
	PublicKeys []identity.Public
	Labels     map[string]string
}

// Endpoint returns the app's address and keys.
func (a App) Endpoint() Endpoint { return Endpoint{URL: a.URL, Keys: a.Keys, PublicKeys: a.PublicKeys} }
