// Package signedhttp sends and serves HMAC-signed requests and their signed answers, and batches them under load.
// It knows the parties and their keys, but not what a message means, and it touches no store.
package signedhttp

import (
	"bytes"
	"cmp"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"imdp/internal/protocol"
	"imdp/internal/protocol/signing"
)

// batchPause is how long messages go singly after a batch was refused, for example by a proxy that does not know
// the batch route.
const batchPause = 10 * time.Minute

// Party is another app, or governance, with the keys that are shared with it or derived for it.
type Party struct {
	AppID string
	// URL has no trailing slash. It is empty for a party that is never called.
	URL string
	// CallbackURLs are where the party may ask for results to be sent, beside the result route under URL.
	CallbackURLs []string
	// Keys are all accepted on incoming requests. SigningKey says which one signs outgoing ones.
	Keys []*Key
	// FromDirectory marks a peer that the config does not name.
	FromDirectory bool

	state *partyState
}

// partyState is what has been learnt about a party by calling it. It is kept across a reload.
type partyState struct {
	contact atomic.Pointer[Contact]
	// offered is the size of batch that the party offered in its last answer.
	offered atomic.Int64
	// pausedUntil is the Unix time until which no batch is sent.
	pausedUntil atomic.Int64
	queues      batchQueues
	// dropped is a shared key that the party refused, while it accepted a derived one.
	dropped atomic.Pointer[Key]
}

// NewParty returns a party that has not been called yet.
func NewParty[S ~string](appID, url string, keys []S) *Party {
	p := &Party{AppID: appID, URL: url, state: &partyState{}}
	for _, key := range keys {
		p.Keys = append(p.Keys, &Key{Key: signing.Key(key)})
	}
	return p
}

// SameAs reports whether another party has the same URL and keys. Both must have been in the same Directory.
func (p *Party) SameAs(other *Party) bool {
	return p.URL == other.URL && slices.Equal(p.Keys, other.Keys)
}

// LastReceived returns when the party last sent a request under any of its keys. The zero time means never.
func (p *Party) LastReceived() time.Time {
	var last int64
	for _, key := range p.Keys {
		last = max(last, key.received.Load())
	}
	return protocol.FromMillis(last)
}

// SigningKey returns the key for outgoing requests. That is the first, unless the party no longer accepts it.
func (p *Party) SigningKey() *Key {
	if first := p.Keys[0]; first != p.state.dropped.Load() {
		return first
	}
	return cmp.Or(p.firstDerived(), p.Keys[0])
}

// otherForm returns the first derived key for a shared one, and the first shared key for a derived one. It returns nil
// unless the party has keys of both forms.
func (p *Party) otherForm(key *Key) *Key {
	switch {
	case key.From == nil:
		return p.firstDerived()
	case p.Keys[0].From == nil:
		return p.Keys[0]
	}
	return nil
}

// preferForm makes the form of the given key the one that signs from now on.
func (p *Party) preferForm(key *Key) {
	if key.From == nil {
		p.state.dropped.Store(nil)
	} else {
		p.state.dropped.Store(p.Keys[0])
	}
}

func (p *Party) firstDerived() *Key {
	if at := slices.IndexFunc(p.Keys, func(k *Key) bool { return k.From != nil }); at >= 0 {
		return p.Keys[at]
	}
	return nil
}

// maxBatch returns the most items that a batch to the party may hold at present.
func (p *Party) maxBatch() int {
	if time.Now().Unix() < p.state.pausedUntil.Load() {
		return 0
	}
	return int(p.state.offered.Load())
}

func (p *Party) noteBatchOffer(answer http.Header) {
	offered, _ := strconv.ParseInt(answer.Get(headerBatch), 10, 64)
	p.state.offered.Store(min(offered, protocol.MaxBatch))
}

func (p *Party) pauseBatches() { p.state.pausedUntil.Store(time.Now().Add(batchPause).Unix()) }

// Contact is the outcome of the last call to a party.
type Contact struct {
	At time.Time
	// Err is nil if the call got a signed answer other than a 5xx.
	Err error
}

func (p *Party) noteContact(answer *Answer, err error) {
	if StatusOf(err) == http.StatusRequestEntityTooLarge {
		// The fault is in one message, so it does not show whether the party is up.
		return
	}
	if err == nil && answer.Status/100 == 5 {
		err = answer.Err()
	}
	p.state.contact.Store(&Contact{At: time.Now(), Err: err})
}

// LastContact returns nil until the party has been called.
func (p *Party) LastContact() *Contact { return p.state.contact.Load() }

// Down reports whether the last call to the party got no signed answer, or a 5xx.
func (p *Party) Down() bool {
	last := p.LastContact()
	return last != nil && last.Err != nil
}

// Key is a shared or derived key, with the times at which this process last used it.
type Key struct {
	signing.Key
	// From is nil for a shared key.
	From *Pair
	// Both times are in Unix milliseconds, and zero means never.
	received, sent atomic.Int64
}

// LastReceived returns when the party last sent a request under this key. The zero time means never.
func (k *Key) LastReceived() time.Time { return protocol.FromMillis(k.received.Load()) }

// LastSent returns when the party last accepted a request under this key. The zero time means never.
func (k *Key) LastSent() time.Time { return protocol.FromMillis(k.sent.Load()) }

// Directory is a set of parties that can be replaced while it is in use. Its zero value is empty.
type Directory struct {
	// sorted is ordered by app id.
	sorted atomic.Pointer[[]*Party]
}

// Replace sets the parties. It keeps what is known about each party and key that was already there.
func (d *Directory) Replace(parties ...*Party) {
	for _, party := range parties {
		if old := d.Find(party.AppID); old != nil {
			party.inherit(old)
		}
	}
	sorted := slices.Clone(parties)
	slices.SortFunc(sorted, func(a, b *Party) int { return strings.Compare(a.AppID, b.AppID) })
	d.sorted.Store(&sorted)
}

func (p *Party) inherit(old *Party) {
	if old.URL == p.URL {
		p.state = old.state
	}
	for i, key := range p.Keys {
		if at := slices.IndexFunc(old.Keys, func(k *Key) bool { return bytes.Equal(k.Key, key.Key) }); at >= 0 {
			p.Keys[i] = old.Keys[at]
		}
	}
}

// Find returns the party with exactly that app id, or nil.
func (d *Directory) Find(appID string) *Party {
	all := d.All()
	compare := func(p *Party, id string) int { return strings.Compare(p.AppID, id) }
	at, found := slices.BinarySearchFunc(all, appID, compare)
	if !found {
		return nil
	}
	return all[at]
}

// All returns the parties in the order of their app ids. The caller must not change the slice.
func (d *Directory) All() []*Party {
	if sorted := d.sorted.Load(); sorted != nil {
		return *sorted
	}
	return nil
}
