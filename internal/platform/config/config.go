// Package config loads the settings of a sidecar and of the governance server from their file, from IMDP_* variables
// and from flags. It reads the secrets and certificates that they name, and writes nothing. Its errors are
// yamlfile.Problems.
package config

import "time"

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
}

// Endpoint is another party's address and the keys shared with it. The first key signs; any verifies.
type Endpoint struct {
	// URL has no trailing slash.
	URL  string
	Keys []Secret
}

// Peer is another app's sidecar.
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
	Apps   []App
}

// App is a sidecar that may call the governance server.
type App struct {
	AppID string
	Keys  []Secret
}
