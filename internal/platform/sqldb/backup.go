package sqldb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
)

// Backup writes a consistent copy of the SQLite store at source, which may be in use, to a new file that only its owner
// can read. The file appears only once it is complete and on disk. An existing file is never replaced.
func Backup(ctx context.Context, source, target string) error {
	source, err := findStore(source)
	if err != nil {
		return err
	}
	folder, err := realPath(filepath.Dir(target))
	if err != nil {
		return fmt.Errorf("cannot use the folder of %s: %w", target, err)
	}
	for _, suffix := range []string{"", "-wal", "-shm", "-journal", ".lock"} {
		if filepath.Join(folder, filepath.Base(target)) == source+suffix {
			return fmt.Errorf("%s is one of the store's own files: choose another name", target)
		}
	}
	if err := refuseExisting(target); err != nil {
		return err
	}
	return withSnapshot(ctx, source, folder, func(snapshot *os.File) error {
		if err := snapshot.Sync(); err != nil {
			return err
		}
		if err := publish(snapshot.Name(), target); err != nil {
			return err
		}
		syncFolder(folder)
		return nil
	})
}

// BackupTo is Backup to a stream. It needs room for a temporary copy in the store's folder.
func BackupTo(ctx context.Context, source string, w io.Writer) error {
	source, err := findStore(source)
	if err != nil {
		return err
	}
	return withSnapshot(ctx, source, filepath.Dir(source), func(snapshot *os.File) error {
		// The open file can still be read, and nothing is left behind if a closed pipe ends the process.
		_ = os.Remove(snapshot.Name())
		_, err := io.Copy(w, snapshot)
		return err
	})
}

func findStore(source string) (string, error) {
	if isPostgres(source) {
		return "", errors.New("the store is in PostgreSQL, and this command copies only SQLite: use pg_dump")
	}
	path, err := realPath(source)
	if err != nil {
		return "", fmt.Errorf("cannot find the store: %w", err)
	}
	return path, nil
}

// withSnapshot copies the store to a temporary file in folder, calls use with that file, and removes it.
func withSnapshot(ctx context.Context, source, folder string, use func(*os.File) error) error {
	snapshot, err := os.CreateTemp(folder, ".imdp-backup-")
	if err != nil {
		return fmt.Errorf("cannot write to %s: %w", folder, err)
	}
	defer os.Remove(snapshot.Name())
	defer snapshot.Close()

	db, err := sql.Open("sqlite", sqliteURL(source, url.Values{"mode": {"rw"}, "_pragma": {busyTimeout}}))
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, `SELECT owner FROM imdp_store`); err != nil {
		return fmt.Errorf("cannot read %s as an imdp store: %w", source, err)
	}
	// This reads in one transaction, does not block the writer, and leaves out the pages of deleted data.
	if _, err := db.ExecContext(ctx, `VACUUM INTO ?`, snapshot.Name()); err != nil {
		return fmt.Errorf("cannot copy %s to %s: %w", source, folder, err)
	}
	return use(snapshot)
}

// publish gives a finished file its name. Unlike a rename, a link fails if another process has just taken that name.
func publish(finished, target string) error {
	if os.Link(finished, target) == nil {
		return nil
	}
	if err := refuseExisting(target); err != nil {
		return err
	}
	// Some file systems have no hard links.
	return os.Rename(finished, target)
}

func refuseExisting(target string) error {
	if _, err := os.Lstat(target); err == nil {
		return fmt.Errorf("%s exists already, and a backup never replaces a file: choose another name", target)
	}
	return nil
}

// syncFolder makes a new name durable, on the file systems that support that.
func syncFolder(path string) {
	if folder, err := os.Open(path); err == nil {
		_ = folder.Sync()
		folder.Close()
	}
}
