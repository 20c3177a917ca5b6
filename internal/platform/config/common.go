package config

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"imdp/internal/protocol"
)

// role holds what differs between a sidecar's common settings and governance's.
type role struct {
	listen, localListen string
	keys                []string
	events              []protocol.EventType
}

var (
	commonKeys = []string{
		"listen", "store", "local", "tls", "allow_plaintext", "shutdown_grace", "retention", "lease", "log", "limits",
		"identity", "notify",
	}
	sidecarRole = role{
		listen: "127.0.0.1:8701", localListen: "127.0.0.1:8711",
		keys:   []string{"app_id", "public_url", "manifest", "governance", "peers", "model_gateways"},
		events: []protocol.EventType{protocol.EventDelegationEnded},
	}
	governanceRole = role{
		listen: "127.0.0.1:8700", localListen: "127.0.0.1:8710",
		keys:   []string{"policy", "apps", "operators", "sign_in", "users"},
		events: []protocol.EventType{protocol.EventApprovalRequested, protocol.EventBudgetExhausted},
	}
)

// common reads the shared settings of the party with the given name.
func (l *loader) common(r role, name string) Common {
	l.checkKeys(r)
	l.AllowPlaintext = l.setting("allow_plaintext").Bool(false)
	c := Common{
		File:           l.file.Path,
		Listen:         listenAddress(l.setting("listen"), r.listen),
		Store:          l.store(name),
		Local:          l.local(r),
		TLS:            l.keyPair("tls"),
		AllowPlaintext: l.AllowPlaintext,
		ShutdownGrace:  l.setting("shutdown_grace").Duration(25*time.Second, 0),
		Retention:      l.setting("retention").Duration(7*24*time.Hour, time.Second),
		Lease:          l.setting("lease").Duration(10*time.Second, 100*time.Millisecond),
		Log: Log{
			Level:  l.setting("log.level").OneOf("info", "debug", "warn", "error"),
			Format: l.setting("log.format").OneOf("auto", "json", "text"),
		},
		Limits:   l.limits(name),
		Identity: l.identities(),
		Notify:   l.receivers(r.events),
	}
	c.TLS.CA, c.CADigest = l.caFile()
	if Clash(c.Listen, c.Local.Listen) {
		l.setting("local.listen").Problem("has the same port as `listen`; give each listener its own")
	}
	return c
}

// checkKeys reports unknown keys at the top level and in the common sections.
func (l *loader) checkKeys(r role) {
	l.root.Keys(slices.Concat(commonKeys, r.keys)...)
	l.root.Get("local").Keys("listen", "public_url", "token", "metrics_token", "tls").Get("tls").Keys("cert", "key")
	l.root.Get("tls").Keys("cert", "key", "ca")
	l.root.Get("log").Keys("level", "format")
}

func (l *loader) local(r role) Local {
	listen, publicURL := l.setting("local.listen"), l.setting("local.public_url")
	local := Local{
		Listen:       listenAddress(listen, r.localListen),
		PublicURL:    l.baseURL(publicURL),
		Token:        l.token("local.token"),
		MetricsToken: l.token("local.metrics_token"),
		TLS:          l.keyPair("local.tls"),
	}
	if !publicURL.IsSet() {
		local.PublicURL = l.checkURL(listen, listenerURL(local.Listen, local.TLS))
	}
	return local
}

func (l *loader) limits(name string) Limits {
	l.root.Get("limits").Keys("max_body", "max_nesting", "max_children", "bytes_in_flight",
		"max_pending", "max_requests", "max_connections", "read_timeout")
	minBody := int64(1 << 10)
	if name == protocol.GovernanceID {
		minBody = 1 << 20 // A full RECORD must fit.
	}
	// SQLite holds no value above 1 GB, and the JSON decoder stops at 10,000 levels.
	maxBody := l.setting("limits.max_body").Size(16<<20, minBody, 512<<20)
	return Limits{
		MaxBody:        maxBody,
		MaxNesting:     l.setting("limits.max_nesting").Int(128, 1, 5000),
		MaxChildren:    l.setting("limits.max_children").Int(64, 1, protocol.MaxChildren),
		BytesInFlight:  l.setting("limits.bytes_in_flight").Size(max(64<<20, maxBody), maxBody, 1<<40),
		MaxPending:     l.setting("limits.max_pending").Int(10_000, 1, 1_000_000_000),
		MaxRequests:    l.setting("limits.max_requests").Int(256, 1, 1_000_000),
		MaxConnections: l.setting("limits.max_connections").Int(16_384, 16, 1_000_000),
		ReadTimeout:    l.setting("limits.read_timeout").Duration(10*time.Second, time.Millisecond),
	}
}

func (l *loader) store(name string) string {
	v := l.setting("store")
	store := l.Text(v)
	switch {
	case strings.HasPrefix(store, "postgres://") || strings.HasPrefix(store, "postgresql://"):
		return store
	case v.IsSet() && store == "":
		v.Problem("is empty; give a SQLite path or a postgres:// URL")
	case store == ":memory:":
		v.Problem("must be a file, so that work survives a restart")
	case strings.Contains(store, "://") || strings.Contains(store, "password=") || strings.HasPrefix(store, "host="):
		v.Problem("must be a SQLite path or a postgres:// URL")
	}
	return v.Abs(cmp.Or(store, name+".db"))
}
