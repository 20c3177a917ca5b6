// Package watch answers the long polls of sidecars, and notes which of them are connected. A watch asks for state and
// not for events, so the package keeps nothing that a sidecar would miss if this process died.
package watch

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
	"golang.org/x/sync/semaphore"

	"imdp/internal/governance/ledger"
	"imdp/internal/governance/policy"
	"imdp/internal/platform/async"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
)

const (
	// maxPerApp bounds the watches of one app that one replica holds, and so the processes of that app.
	maxPerApp = 256
	// maxStops is the most orders in one answer.
	maxStops = 1000
)

var (
	errWithdrawn = protocol.Errorf(protocol.CodeAuthenticationFailed,
		"this app, or the key that it signed with, has been removed from governance's `apps`")
	errTooMany = protocol.Errorf(protocol.CodeOverloaded,
		"this app has more than %d watches open", maxPerApp).RetryAfter(1)
	errClosing = protocol.Errorf(protocol.CodeUnavailable, "this replica of governance is shutting down")
	errStore   = protocol.Errorf(protocol.CodeUnavailable, "governance's store is unavailable")
)

// Options are what a Hub depends on.
type Options struct {
	Ledger *ledger.Store
	// Apps are the parties that may call governance. Call WakeAll after a change.
	Apps *signedhttp.Directory
	// Ahead is called with the version of a sidecar whose directory is newer than this replica's.
	Ahead func(version int64)
	Log   zerolog.Logger
}

// Hub holds the open watches. One that waits uses no CPU, and only a change that concerns its app wakes it.
type Hub struct {
	opts      Options
	group     *async.Group
	presence  *presence
	directory atomic.Pointer[encodedDirectory]
	policy    atomic.Pointer[policy.Policy]
	partsRoom *semaphore.Weighted
	// sent counts the answers that had the directory.
	sent atomic.Int64

	mu sync.Mutex
	// held has each app's watches, oldest first.
	held map[string][]*held
}

// encodedDirectory is a directory with the answer that brings it, which all watches share.
type encodedDirectory struct {
	*protocol.Directory
	answer httpx.Answer
}

// held is one open watch.
type held struct {
	wake    async.Signal
	evicted atomic.Bool
}

// New starts a hub. Call SetDirectory before the first Watch.
func New(opts Options) *Hub {
	h := &Hub{opts: opts, group: async.NewGroup(), presence: newPresence(opts), held: map[string][]*held{}}
	h.partsRoom = semaphore.NewWeighted(partsRoom)
	h.group.Go(h.presence.run)
	opts.Ledger.OnStops(h.wakeApp)
	return h
}

// Close ends the open watches, refuses new ones, and stores who was heard from. It may be repeated.
func (h *Hub) Close() { h.group.Close() }

// SetDirectory makes directory the one that watches bring.
func (h *Hub) SetDirectory(directory *protocol.Directory) {
	answer := httpx.Reply(http.StatusOK, protocol.WatchAnswer{Directory: directory})
	h.directory.Store(&encodedDirectory{Directory: directory, answer: answer})
	h.WakeAll()
}

// wakeApp makes the watches of an app, or of ledger.EveryApp, look for news.
func (h *Hub) wakeApp(appID string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	wake := func(watches []*held) {
		for _, w := range watches {
			w.wake.Raise()
		}
	}
	if appID != ledger.EveryApp {
		wake(h.held[appID])
		return
	}
	for _, watches := range h.held {
		wake(watches)
	}
}

// WakeAll makes every watch look for news.
func (h *Hub) WakeAll() { h.wakeApp(ledger.EveryApp) }

// Counts returns the open watches, the directories that have been sent, and the version of the directory in force.
func (h *Hub) Counts() (open int, sent, version int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, watches := range h.held {
		open += len(watches)
	}
	return open, h.sent.Load(), h.directory.Load().Version
}

// Watch answers a valid watch, which an app signed with key. It waits until there is news, or for protocol.WatchHold.
func (h *Hub) Watch(ctx context.Context, appID string, key *signedhttp.Key, w *protocol.Watch) (httpx.Answer, error) {
	if w.DryRun {
		if directory := h.directoryFor(w); directory != nil {
			return directory.answer, nil
		}
		return httpx.Reply(http.StatusOK, protocol.WatchAnswer{}), nil
	}
	// The watch's own answer starts with the time, and gets whatever is new for its app.
	own := &protocol.WatchAnswer{}
	if w.WantsTime {
		own.ArrivedAt = h.opts.Ledger.Now().UnixMilli()
	}
	if directory := h.directory.Load(); w.DirectoryVersion > directory.Version {
		h.opts.Ahead(w.DirectoryVersion)
	}
	this := &held{wake: async.NewSignal()}
	if !w.NoWait {
		// The watch is registered before it looks for news, so that no change can fall between the two.
		h.register(appID, this)
		defer h.unregister(appID, this)
	}
	arrival := h.presence.arrived(appID, key, w)
	part := h.newPartWait(appID, w)
	timeout := time.NewTimer(protocol.WatchHold)
	defer timeout.Stop()
	for h.group.Context().Err() == nil {
		if this.evicted.Load() {
			return httpx.Answer{}, errTooMany
		}
		answer, err := h.news(ctx, appID, key, w, part, *own)
		switch {
		case err != nil:
			return httpx.Answer{}, err
		case answer != nil:
			return *answer, nil
		case w.NoWait:
			return httpx.Reply(http.StatusOK, own), nil
		}
		select {
		case <-this.wake:
		case <-part.again:
		case <-h.group.Context().Done():
		case <-timeout.C:
			return httpx.Reply(http.StatusOK, own), nil
		case <-ctx.Done():
			h.presence.hungUp(arrival)
			return httpx.Answer{}, ctx.Err()
		}
	}
	return httpx.Answer{}, errClosing
}

// news returns what the sender of w lacks, or nil. An answer has either the directory, which is the same for all apps,
// or what is meant for this app alone. The sidecar's next watch brings the other.
func (h *Hub) news(
	ctx context.Context, appID string, key *signedhttp.Key, w *protocol.Watch, part *partWait,
	own protocol.WatchAnswer,
) (*httpx.Answer, error) {
	// The directory is read before the key is checked. Apps changes before the directory does, so an app never gets
	// the directory that removes it.
	directory := h.directoryFor(w)
	if app := h.opts.Apps.Find(appID); app == nil || !slices.Contains(app.Keys, key) {
		return nil, errWithdrawn
	}
	// The policy goes first, so that a new sidecar does not ask the whole directory for manifests.
	rules := part.take(ctx)
	if directory != nil && rules == nil {
		h.sent.Add(1)
		return &directory.answer, nil
	}
	stops, err := h.opts.Ledger.Stops(ctx, appID, w.StopsAfter, maxStops)
	if err != nil {
		// The store logs its own failure. Passing it on would log it again for every sidecar.
		return nil, errStore
	}
	if len(stops) == 0 && rules == nil {
		return nil, nil
	}
	own.Stops, own.Policy = stops, rules
	return new(httpx.Reply(http.StatusOK, own)), nil
}

// directoryFor returns the directory if the sender of w wants it and lacks it, and otherwise nil.
func (h *Hub) directoryFor(w *protocol.Watch) *encodedDirectory {
	directory := h.directory.Load()
	if w.WantsDirectory && directory.Replaces(w.DirectoryStoreID, w.DirectoryVersion) {
		return directory
	}
	return nil
}

// register adds a watch. If the app has too many, the oldest ends, since its connection is the most likely to be dead.
func (h *Hub) register(appID string, this *held) {
	h.mu.Lock()
	defer h.mu.Unlock()
	watches := h.held[appID]
	if len(watches) == maxPerApp {
		watches[0].evicted.Store(true)
		watches[0].wake.Raise()
		watches = watches[1:]
	}
	h.held[appID] = append(watches, this)
}

func (h *Hub) unregister(appID string, this *held) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.held[appID] = slices.DeleteFunc(h.held[appID], func(w *held) bool { return w == this })
	if len(h.held[appID]) == 0 {
		delete(h.held, appID)
	}
}
