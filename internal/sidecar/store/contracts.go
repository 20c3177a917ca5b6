package store

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/sqldb"
)

// A contract is one version of a capability's terms. Each delegation and task names its contract by a digest, so
// that work keeps its terms when a manifest changes.
//
// A replica may name a contract in a new row only until the contract's used_until, which it extends as needed. So a
// contract can be deleted, whatever other replicas have in memory, once every remaining row is newer than that.
const (
	// contractLease is how far ahead used_until is set. A contract in steady use costs one write in this time.
	contractLease = 30 * time.Second
	// contractGrace allows for the time between KeepContract and the commit of the row that names the contract.
	contractGrace = 15 * time.Second

	// The cache keeps at most this many contracts, which take at most this much memory together.
	maxCachedContracts     = 1024
	maxCachedContractBytes = 64 << 20
)

// usedUntil is the SQL for the value of that column. It takes the time as its argument. While a replica of an older
// version is running, the value is NULL, because that replica may use any contract at any time.
const usedUntil = `CASE WHEN EXISTS (SELECT 1 FROM replicas WHERE marks_contracts = 0) THEN NULL
	ELSE CAST(? AS BIGINT) END`

// KeepContract makes sure that a capability's terms are stored, and returns the digest that finds them again.
// Call it just before storing the row that names the digest.
func (s *Store) KeepContract(capability *manifest.Capability) (string, error) {
	digest, document := capability.Contract()
	now := s.Now()
	if cached, ok := s.contracts.get(digest); ok && now.Before(cached.usedUntil) {
		return digest, nil
	}
	until := now.Add(contractLease)
	_, err := s.db.Exec(`INSERT INTO contracts (digest, document, used_until) VALUES (?, ?, `+usedUntil+`)
		ON CONFLICT (digest) DO UPDATE SET used_until = excluded.used_until`, digest, document, millis(until))
	if err != nil {
		return "", err
	}
	s.contracts.add(digest, cachedContract{capability: capability, usedUntil: until})
	return digest, nil
}

// Contract returns the terms that KeepContract stored. They do not include the capability's `run`.
func (s *Store) Contract(ctx context.Context, digest string) (*manifest.Capability, error) {
	if cached, ok := s.contracts.get(digest); ok {
		return cached.capability, nil
	}
	var document []byte
	_, err := sqldb.Get(s.db.Read(ctx), []any{&document}, `SELECT document FROM contracts WHERE digest = ?`, digest)
	if err != nil {
		return nil, err
	}
	capability, err := manifest.ParseContract(document)
	if err != nil {
		return nil, fmt.Errorf("the stored contract %s is missing or damaged: %s", digest, err.Error())
	}
	s.contracts.add(digest, cachedContract{capability: capability})
	return capability, nil
}

// purgeContracts deletes contracts that no row names any more.
func (s *Store) purgeContracts(ctx context.Context) error {
	now := s.Now()
	_, err := s.db.Exec(`UPDATE contracts SET used_until = ? WHERE used_until IS NULL
		AND NOT EXISTS (SELECT 1 FROM replicas WHERE marks_contracts = 0)`, millis(now.Add(contractLease)))
	if err != nil {
		return err
	}
	oldestRow := now
	for _, table := range []string{"delegations", "tasks"} {
		created := now
		query := `SELECT created_at FROM ` + table + ` ORDER BY seq LIMIT 1`
		if _, err := sqldb.Get(s.db.Read(ctx), []any{moment{&created}}, query); err != nil {
			return err
		}
		if created.Before(oldestRow) {
			oldestRow = created
		}
	}
	cutoff := millis(oldestRow.Add(-contractGrace))
	for {
		// The outer condition is checked again if another replica extends used_until at the same moment.
		deleted, err := s.db.Exec(`DELETE FROM contracts WHERE used_until < ?
			AND digest IN (SELECT digest FROM contracts WHERE used_until < ? LIMIT ?)`, cutoff, cutoff, purgeBatch)
		if deleted < purgeBatch || err != nil {
			return err
		}
	}
}

// contractCache keeps the most recently used contracts with their schemas compiled. It is bounded because a peer
// can offer a new contract for every delegation.
type contractCache struct {
	mu      sync.Mutex
	entries *simplelru.LRU[string, cachedContract]
	// bytes is the memory that the entries take, and maxBytes is its limit.
	bytes, maxBytes int
}

type cachedContract struct {
	capability *manifest.Capability
	// usedUntil is what this replica last stored in that column, or the zero time.
	usedUntil time.Time
}

func newContractCache() *contractCache {
	c := &contractCache{maxBytes: maxCachedContractBytes}
	// NewLRU fails only for a size below one.
	c.entries, _ = simplelru.NewLRU(maxCachedContracts, func(_ string, old cachedContract) {
		c.bytes -= old.capability.Memory()
	})
	return c
}

func (c *contractCache) get(digest string) (cachedContract, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.entries.Get(digest)
}

// add keeps the new contract even if it alone is over the limit, because it is about to be used.
func (c *contractCache) add(digest string, contract cachedContract) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entries.Remove(digest)
	c.entries.Add(digest, contract)
	c.bytes += contract.capability.Memory()
	for c.bytes > c.maxBytes && c.entries.Len() > 1 {
		c.entries.RemoveOldest()
	}
}
