package sqldb

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"io/fs"
	"strings"

	"github.com/pressly/goose/v3"
)

// prepare claims the store for its owner, migrates its tables and returns its secret. The caller must hold a lock that
// keeps other processes from doing the same. The replacer translates the words that Options.Migrations lists.
func prepare(
	ctx context.Context, db *sql.DB, dialect goose.Dialect, types *strings.Replacer, opts Options,
) ([]byte, error) {
	secret, err := claim(ctx, db, types, opts.Owner)
	if err != nil {
		return nil, err
	}
	migrations, err := readMigrations(opts.Migrations, types)
	if err != nil {
		return nil, err
	}
	provider, err := goose.NewProvider(dialect, db, nil,
		goose.WithGoMigrations(migrations...), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return nil, err
	}
	stored, known, err := provider.GetVersions(ctx)
	if err != nil {
		return nil, err
	}
	if stored > known {
		return nil, fmt.Errorf("it has format %d, and this imdp knows formats up to %d: run a newer imdp",
			stored, known)
	}
	_, err = provider.Up(ctx)
	return secret, err
}

// claim records the owner of a new store, and refuses a store that has another owner. It runs before the migrations,
// so that a sidecar's tables are never added to governance's store, or the reverse.
func claim(ctx context.Context, db *sql.DB, types *strings.Replacer, owner string) (secret []byte, err error) {
	_, err = db.ExecContext(ctx, types.Replace(`CREATE TABLE IF NOT EXISTS imdp_store (
		id INTEGER PRIMARY KEY, owner TEXT NOT NULL, secret BYTES NOT NULL, probe BYTES)`))
	if err != nil {
		return nil, err
	}
	secret = make([]byte, 32)
	rand.Read(secret)
	_, err = db.ExecContext(ctx,
		`INSERT INTO imdp_store (id, owner, secret) VALUES (1, $1, $2) ON CONFLICT DO NOTHING`, owner, secret)
	if err != nil {
		return nil, err
	}
	var stored string
	if err := db.QueryRowContext(ctx, `SELECT owner, secret FROM imdp_store`).Scan(&stored, &secret); err != nil {
		return nil, err
	}
	if stored != owner {
		return nil, fmt.Errorf("it belongs to %s, not to %s: give each its own `store`", stored, owner)
	}
	return secret, nil
}

func readMigrations(files fs.FS, types *strings.Replacer) ([]*goose.Migration, error) {
	names, err := fs.Glob(files, "*.sql")
	if err != nil {
		return nil, err
	}
	migrations := make([]*goose.Migration, len(names))
	for i, name := range names {
		version, err := goose.NumericComponent(name)
		if err != nil {
			return nil, err
		}
		script, err := fs.ReadFile(files, name)
		if err != nil {
			return nil, err
		}
		up := func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, types.Replace(string(script)))
			return err
		}
		migrations[i] = goose.NewGoMigration(version, &goose.GoFunc{RunTx: up}, nil)
	}
	return migrations, nil
}
