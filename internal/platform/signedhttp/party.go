// Package signedhttp sends and serves HMAC-signed requests with signed answers.
package signedhttp

import (
	"bytes"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"imdp/internal/protocol"
	"imdp/internal/protocol/signing"
)

// Party is another app, or governance, with the keys shared with it.
type Party struct {
	AppID string
	// URL has no trailing slash. It is empty for a party that is never called.
	URL string
	// CallbackURLs are the places, besides URL's own result route, where it may ask for results.
	CallbackURLs []string
	// Keys all verify, and the first signs.
	Keys []*Key

	state *partyState
}

// partyState is what is learnt of a party by calling it, and outlives a reload.
type partyState struct {
	contact  atomic.Pointer[Contact]
	maxBatch atomic.Int64
	// singlyUntil is set when a batch is refused, in Unix seconds.
	singlyUntil atomic.Int64
	// queues holds a coalescer for each kind of message, so a result never waits behind a DELEGATE.
	queues sync.Map
}

// batchPause is how long messages go singly after a batch was refused, as by a proxy that knows only the other routes.
const batchPause = 10 * time.Minute

// MaxBatch is the size of batch that the party offered in its last answer, or zero.
func (p *Party) MaxBatch() int {
	if time.Now().Unix() < p.state.singlyUntil.Load() {
		return 0
	}
	return int(p.state.maxBatch.Load())
}

// noteBatching learns from any answer, signed or not: the worst that a forged one can do is to change the route.
func (p *Party) noteBatching(kind protocol.MessageType, response *http.Response) {
	offered, _ := strconv.ParseInt(response.Header.Get(headerBatch), 10, 64)
	p.state.maxBatch.Store(min(offered, protocol.MaxBatch))
	if status := response.StatusCode; kind == protocol.TypeBatch && status/100 != 2 && status/100 != 5 &&
		status != http.StatusTooManyRequests {
		p.state.singlyUntil.Store(time.Now().Add(batchPause).Unix())
	}
}

// NewParty makes a party that has not been heard from.
func NewParty[S ~string](appID, url string, keys []S) *Party {
	p := &Party{AppID: appID, URL: url, state: &partyState{}}
	for _, key := range keys {
		p.Keys = append(p.Keys, &Key{Key: signing.Key(key)})
	}
	return p
}

// Contact is how the last call to a party went.
type Contact struct {
	At time.Time
	// Err is nil if the call got a signed answer other than "try again".
	Err error
}

func (p *Party) note(answer *Answer, err error) {
	if err == nil && answer.Status/100 == 5 {
		err = answer.Err()
	}
	p.state.contact.Store(&Contact{At: time.Now(), Err: err})
}

// LastContact is nil until the party has been called.
func (p *Party) LastContact() *Contact { return p.state.contact.Load() }

// Down reports whether the last call to the party got no answer, or only a signed 5xx.
func (p *Party) Down() bool {
	last := p.LastContact()
	return last != nil && last.Err != nil
}

// Key is a shared key, with when it was last of use to this process.
type Key struct {
	signing.Key
	// Both are Unix milliseconds, and zero for never.
	received, sent atomic.Int64
}

// LastReceived is when the party last sent a request under this key; the zero time means never.
func (k *Key) LastReceived() time.Time { return fromMillis(k.received.Load()) }

// LastSent is when the party last accepted a request under this key; the zero time means never.
func (k *Key) LastSent() time.Time { return fromMillis(k.sent.Load()) }

func fromMillis(ms int64) time.Time {
	if ms == 0 {
		return time.Time{}
	}
	return time.UnixMilli(ms).UTC()
}

// Directory is a set of parties that can be replaced while in use. Its zero value is empty.
type Directory struct{ current atomic.Pointer[roster] }

type roster struct {
	byID   map[string]*Party
	sorted []*Party
}

// Replace swaps in the given parties. What is known of a party or key that stays is kept.
func (d *Directory) Replace(parties ...*Party) {
	byID := make(map[string]*Party, len(parties))
	for _, party := range parties {
		byID[party.AppID] = party
		old := d.Find(party.AppID)
		if old == nil {
			continue
		}
		if old.URL == party.URL {
			party.state = old.state
		}
		for i, key := range party.Keys {
			if at := slices.IndexFunc(old.Keys, func(k *Key) bool { return bytes.Equal(k.Key, key.Key) }); at >= 0 {
				party.Keys[i] = old.Keys[at]
			}
		}
	}
	d.current.Store(
		&roster{
			byID,
			slices.SortedFunc(maps.Values(byID), func(a, b *Party) int { return strings.Compare(a.AppID, b.AppID) }),
		},
	)
}

// Find returns the party with exactly that app id, or nil.
func (d *Directory) Find(appID string) *Party {
	if r := d.current.Load(); r != nil {
		return r.byID[appID]
	}
	return nil
}

// All lists the parties by app id. The caller must not change the slice.
func (d *Directory) All() []*Party {
	if r := d.current.Load(); r != nil {
		return r.sorted
	}
	return nil
}
