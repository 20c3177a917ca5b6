package ledger

import (
	"context"
	"slices"
	"time"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// AppState says whether an app can be told to stop work.
type AppState string

// The states of an app.
const (
	// AppWatching means that at least one of its processes has a watch open.
	AppWatching AppState = "watching"
	// AppAway means that it had a watch, and has sent nothing since that ended.
	AppAway AppState = "away"
	// AppNoWatch means that it has sent messages without a watch, as a sidecar of the first release does.
	AppNoWatch AppState = "no_watch"
	// AppNeverSeen means that it has never sent anything.
	AppNeverSeen AppState = "never_seen"
)

// Fleet is the directory, with what governance knows of each app.
type Fleet struct {
	DirectoryVersion int64 `json:"directory_version"`
	// Apps are in the order of their ids.
	Apps []FleetApp `json:"apps"`
}

// FleetApp is one app of the directory.
type FleetApp struct {
	protocol.DirectoryApp
	State AppState `json:"state"`
	// Processes counts those that are watching.
	Processes int `json:"processes"`
	// Versions are the releases of the processes that are watching or, if the app is away, of the last one.
	Versions  []string  `json:"versions,omitempty"`
	LastHeard time.Time `json:"last_heard,omitzero"`
	// DirectoryVersion is the lowest that those processes hold. It is nil if none of them has an identity.
	DirectoryVersion *int64 `json:"directory_version,omitzero"`
	// SignsWith lists the keys with which those processes signed their watches.
	SignsWith []KeyPair `json:"signs_with,omitempty"`
	// OpenOriginated counts the open delegations in chains that the app started, and OpenReceived those sent to it.
	// One that waits for approval has not been sent.
	OpenOriginated int64 `json:"open_originated"`
	OpenReceived   int64 `json:"open_received"`
}

// Fleet lists the apps of the directory. Of the delegations it reads only the open ones.
func (s *Store) Fleet(ctx context.Context) (*Fleet, error) {
	directory, err := s.Directory(ctx)
	if err != nil {
		return nil, err
	}
	presence, err := s.presenceByApp(ctx)
	if err != nil {
		return nil, err
	}
	originated, received, err := s.openWorkByApp(ctx)
	if err != nil {
		return nil, err
	}
	fleet := &Fleet{DirectoryVersion: directory.Version}
	now := s.Now().UnixMilli()
	for _, listed := range directory.Apps {
		id := listed.AppID
		app := FleetApp{DirectoryApp: listed, OpenOriginated: originated[id], OpenReceived: received[id]}
		app.setPresence(presence[id], now)
		fleet.Apps = append(fleet.Apps, app)
	}
	return fleet, nil
}

// presenceByApp returns the rows of each app, newest first.
func (s *Store) presenceByApp(ctx context.Context) (map[string][]Presence, error) {
	byApp := map[string][]Presence{}
	err := s.db.Read(ctx).Query(func(row sqldb.Row) error {
		var p Presence
		err := row.Scan(&p.AppID, &p.Process, &p.Version, &p.DirectoryVersion,
			&p.SignsWith.PublicKey, &p.SignsWith.GovernanceKey, &p.HeardAt, &p.LiveUntil)
		byApp[p.AppID] = append(byApp[p.AppID], p)
		return err
	}, `SELECT app_id, process, version, directory_version, public_key, governance_key, heard_at, live_until
		FROM presence ORDER BY heard_at DESC`)
	return byApp, err
}

const countOpenWork = `SELECT originator, delegate, count(*), count(CASE WHEN decision = 'ALLOW' THEN 1 END)
	FROM delegations WHERE expires_at > 0 GROUP BY originator, delegate`

func (s *Store) openWorkByApp(ctx context.Context) (originated, received map[string]int64, err error) {
	originated, received = map[string]int64{}, map[string]int64{}
	err = s.db.Read(ctx).Query(func(row sqldb.Row) error {
		var originator, delegate string
		var open, allowed int64
		err := row.Scan(&originator, &delegate, &open, &allowed)
		originated[originator] += open
		received[delegate] += allowed
		return err
	}, countOpenWork)
	return originated, received, err
}

// setPresence sums up the app's rows, which are newest first.
func (a *FleetApp) setPresence(rows []Presence, now int64) {
	if len(rows) == 0 {
		a.State = AppNeverSeen
		return
	}
	heardAt := rows[0].HeardAt
	a.LastHeard = time.UnixMilli(heardAt).UTC()
	watchers := slices.DeleteFunc(rows, func(p Presence) bool { return p.Process == "" })
	shown := slices.DeleteFunc(slices.Clone(watchers), func(p Presence) bool { return p.LiveUntil <= now })
	a.Processes = len(shown)
	switch {
	case len(shown) > 0:
		a.State = AppWatching
	case len(watchers) > 0 && heardAt <= watchers[0].LiveUntil:
		a.State = AppAway
		shown = watchers[:1]
	default:
		a.State = AppNoWatch
	}
	for _, p := range shown {
		if p.Version != "" && !slices.Contains(a.Versions, p.Version) {
			a.Versions = append(a.Versions, p.Version)
		}
		if !slices.Contains(a.SignsWith, p.SignsWith) {
			a.SignsWith = append(a.SignsWith, p.SignsWith)
		}
		if p.DirectoryVersion != NoDirectory &&
			(a.DirectoryVersion == nil || p.DirectoryVersion < *a.DirectoryVersion) {
			a.DirectoryVersion = &p.DirectoryVersion
		}
	}
	slices.Sort(a.Versions)
}
