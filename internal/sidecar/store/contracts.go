package store

import (
	"cmp"
	"context"
	"errors"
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
// A peer can offer a new contract for every delegation, so contracts are not kept for as long as the rows that name
// them. A replica may name a contract in a new row only until the contract's used_until, which it extends as needed.
// After that time the contract can be deleted as soon as no open row names it.
const (
	// contractLease is how far ahead used_until is set. A contract in steady use costs one write in this time.
	contractLease = 10 * time.Second
	// contractGrace allows for the time between KeepContract and the commit of the row that names the contract.
	contractGrace = 10 * time.Second
	// spareContracts is how many of the most recently used contracts are kept anyway, to check late results.
	spareContracts = 32

	// The cache keeps at most this many contracts, which take at most this much memory together.
	maxCachedContracts     = 1024
	maxCachedContractBytes = 64 << 20
)

// ErrContractDeleted means that a contract is not stored any more. That happens only to work that has ended.
var ErrContractDeleted = errors.New("the contract has been deleted")

// KeepContract makes sure that a capability's terms are stored, and returns the digest that finds them again.
// Call it just before storing the row that names the digest.
func (s *Store) KeepContract(capability *manifest.Capability) (string, error) {
	digest, document := capability.Contract()
	now := s.Now()
	if cached, ok := s.contracts.get(digest); ok && now.Before(cached.usedUntil) {
		return digest, nil
	}
	until := now.Add(contractLease)
	_, err := s.db.Exec(`INSERT INTO contracts (digest, document, used_until) VALUES (?, ?, ?)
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
	found, err := sqldb.Get(s.db.Read(ctx), []any{&document}, `SELECT document FROM contracts WHERE digest = ?`, digest)
	if !found || err != nil {
		return nil, cmp.Or(err, ErrContractDeleted)
	}
	capability, err := manifest.ParseContract(document)
	if err != nil {
		return nil, fmt.Errorf("the stored contract %s is damaged: %s", digest, err.Error())
	}
	s.contracts.add(digest, cachedContract{capability: capability})
	return capability, nil
}

// purgeContracts deletes the contracts that no open work needs, apart from the spare ones. It deletes none while a
// replica of an older version is running, because that replica does not set used_until.
func (s *Store) purgeContracts(ctx context.Context) error {
	const expired = `used_until < ? AND NOT EXISTS (SELECT 1 FROM replicas WHERE marks_contracts = 0)`
	const query = `SELECT digest FROM contracts WHERE ` + expired + `
		AND digest NOT IN (SELECT digest FROM contracts ORDER BY used_until DESC LIMIT ?)`
	cutoff := millis(s.Now().Add(-contractGrace))
	candidates, err := sqldb.Select(s.db.Read(ctx), sqldb.Column[string], query, cutoff, spareContracts)
	if len(candidates) == 0 {
		return err
	}
	needed, err := s.neededContracts(ctx)
	if err != nil {
		return err
	}
	for _, digest := range candidates {
		if needed[digest] {
			continue
		}
		// The condition is repeated because a replica may have extended used_until since the first read.
		if _, err := s.db.Exec(`DELETE FROM contracts WHERE digest = ? AND `+expired, digest, cutoff); err != nil {
			return err
		}
	}
	return nil
}

// neededContracts returns the digests that open rows name. A task with a handle counts as open.
func (s *Store) neededContracts(ctx context.Context) (map[string]bool, error) {
	needed := map[string]bool{}
	return needed, s.db.Read(ctx).Query(func(row sqldb.Row) error {
		var terms struct {
			Contract string `json:"contract"`
		}
		err := row.Scan(document{&terms})
		needed[terms.Contract] = true
		return err
	}, `SELECT terms FROM delegations WHERE ended_at IS NULL
		UNION ALL SELECT terms FROM tasks WHERE ended_at IS NULL
		UNION ALL SELECT terms FROM tasks WHERE handle IS NOT NULL`)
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
