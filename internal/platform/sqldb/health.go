package sqldb

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"imdp/internal/platform/async"
)

const (
	healthInterval = 500 * time.Millisecond
	// probeSize is large enough that the probe cannot fit into the spare room of a file on a full disk.
	probeSize = 256 << 10
)

// Healthy reports whether the store is taking writes.
func (db *DB) Healthy() bool { return db.healthySince.Load() != nil }

// HealthyFor returns how long this process has used the store without a failure.
func (db *DB) HealthyFor() time.Duration {
	if since := db.healthySince.Load(); since != nil {
		return time.Since(*since)
	}
	return 0
}

// observe takes the result of a call to the database. An error marks the store as failing until a probe succeeds.
func (db *DB) observe(err error) error {
	if err == nil {
		return nil
	}
	if async.IsPanic(err) {
		db.log.Error().Err(err).Msg("a transaction was rolled back because of a bug in imdp")
		return err
	}
	if errors.Is(err, context.Canceled) {
		// Only the server's check cancels a call. Callers must not take that for the end of their own context.
		err = errLostServer
	}
	if db.healthySince.Swap(nil) != nil {
		db.log.Error().Err(err).Msg("the store is failing; nothing is acknowledged unless it is written")
		db.failed.Raise()
	}
	return fmt.Errorf("the store failed: %w", err)
}

// probeUntilHealthy runs after each failure. It tries a write at intervals until one succeeds.
func (db *DB) probeUntilHealthy(ctx context.Context) time.Duration {
	for !db.Healthy() && async.Sleep(ctx, healthInterval) {
		db.probe()
	}
	return time.Hour
}

func (db *DB) probe() {
	filler := make([]byte, probeSize)
	rand.Read(filler)
	if _, err := db.Exec(`UPDATE imdp_store SET probe = ?`, filler); err != nil {
		return
	}
	db.ExecLater(`UPDATE imdp_store SET probe = NULL`)
	db.healthySince.Store(new(time.Now()))
	db.Healed.Raise()
	db.log.Info().Msg("the store takes writes again")
}

// checkServer notices a PostgreSQL outage even when this process is idle, and keeps the clock in step.
func (db *DB) checkServer(ctx context.Context) time.Duration {
	if err := db.postgres.check(ctx); ctx.Err() == nil {
		_ = db.observe(err)
	}
	return healthInterval
}
