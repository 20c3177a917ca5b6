package ledger

import (
	"context"

	"github.com/go-json-experiment/json"

	"imdp/internal/platform/sqldb"
	"imdp/internal/protocol"
)

// maxDirectoryHistory is how many directories are remembered as having been published.
const maxDirectoryHistory = 256

// DirectoryHead identifies the stored directory. Its Version is zero before the first publication.
type DirectoryHead struct {
	Version int64
	Digest  string
	// Confirmations changes whenever a replica calls ConfirmDirectory.
	Confirmations int64
}

// DirectoryDigest returns the digest of apps, which must be in the order of their ids.
func DirectoryDigest(apps []protocol.DirectoryApp) string {
	return protocol.Raw(encodeApps(apps)).SHA256()
}

// encodeApps sorts the labels, so that the same apps always have the same digest.
func encodeApps(apps []protocol.DirectoryApp) []byte {
	// Marshal fails only for types that JSON cannot hold.
	encoded, _ := json.Marshal(apps, protocol.JSONOptions, json.Deterministic(true))
	return encoded
}

// DirectoryHead reads what identifies the directory, without its apps.
func (s *Store) DirectoryHead(ctx context.Context) (head DirectoryHead, err error) {
	_, err = sqldb.Get(s.db.Read(ctx), []any{&head.Version, &head.Digest, &head.Confirmations},
		`SELECT version, digest, confirmations FROM directory`)
	return head, err
}

// Directory reads the directory. Before the first publication it is empty, with version zero.
func (s *Store) Directory(ctx context.Context) (*protocol.Directory, error) {
	directory := &protocol.Directory{StoreID: protocol.Raw("directory\n" + string(s.Secret())).SHA256()[:16]}
	var apps []byte
	found, err := sqldb.Get(s.db.Read(ctx), []any{&directory.Version, &apps}, `SELECT version, apps FROM directory`)
	if !found || err != nil {
		return directory, err
	}
	return directory, decodeJSON(apps, &directory.Apps, "the directory")
}

// WasPublished reports whether a recent directory had this digest.
func (s *Store) WasPublished(ctx context.Context, digest string) (bool, error) {
	return sqldb.Get(s.db.Read(ctx), []any{new(int64)},
		`SELECT version FROM directory_history WHERE digest = ?`, digest)
}

// ConfirmDirectory tells the other replicas that a running replica's file has the directory with this digest.
func (s *Store) ConfirmDirectory(digest string) {
	s.db.ExecLater(`UPDATE directory SET confirmations = confirmations + 1 WHERE digest = ?`, digest)
}

// Shared reports whether other replicas may be using the store.
func (s *Store) Shared() bool { return s.db.Shared() }

// DirectoryChannel opens the channel on which replicas tell one another of a publication.
func (s *Store) DirectoryChannel(heard func()) *sqldb.Channel {
	return s.db.Channel("directory", func(string) { heard() })
}

// DirectoryVersion returns the version of the stored directory, or zero.
func (b *Batch) DirectoryVersion() (version int64) {
	b.get([]any{&version}, `SELECT version FROM directory`)
	return version
}

// PutDirectory replaces the directory. The next audit entry must be that of its publication.
func (b *Batch) PutDirectory(version int64, apps []protocol.DirectoryApp) {
	b.putLabels(version, apps)
	digest := DirectoryDigest(apps)
	b.tx.Queue(`INSERT INTO directory (id, version, apps, digest, confirmations) VALUES (1, ?, ?, ?, 0)
		ON CONFLICT (id) DO UPDATE SET version = excluded.version, apps = excluded.apps, digest = excluded.digest`,
		version, encodeApps(apps), digest)
	b.tx.Queue(`INSERT INTO directory_history (digest, version) VALUES (?, ?)
		ON CONFLICT (digest) DO UPDATE SET version = excluded.version`, digest, version)
	b.tx.Queue(`DELETE FROM directory_history WHERE digest NOT IN
		(SELECT digest FROM directory_history ORDER BY version DESC LIMIT ?)`, maxDirectoryHistory)
}
