// Package watch keeps a sidecar's long poll to governance open, and applies what it brings: the directory, from which
// the sidecar learns its peers, its part of the policy, and orders to stop. It stores the first two, and merges the
// directory with `peers`.
package watch

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"imdp/internal/platform/async"
	"imdp/internal/platform/config"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
)

const (
	// maxAnswer does not follow limits.max_body, which may be too small for the directory.
	maxAnswer = 64 << 20
	// maxPause bounds the backoff, so that an order arrives within a second of governance being back.
	maxPause = 750 * time.Millisecond
	// minRound is the least time between two held watches that brought nothing, however quickly they were answered.
	minRound = 500 * time.Millisecond
	// longPause is the longest pause after governance has said that it has no such route, or too many watches.
	longPause = 4 * time.Second
)

var errUnsupported = errors.New("governance has no route for the watch (404): " +
	"it is an older release, or a proxy does not pass " + protocol.PathWatch)

// Options are what a Service depends on.
type Options struct {
	// Version is the sidecar's release.
	Version   string
	Transport http.RoundTripper
	Store     *store.Store
	// The service keeps these two lists up to date. Governance has one party.
	Peers, Governance *signedhttp.Directory
	// ApplyStops carries out orders. If it fails, it is given them again.
	ApplyStops func(context.Context, []protocol.Stop) error
	// DropApps ends the work that involves apps which have left the directory. It may be repeated.
	DropApps func(ctx context.Context, appIDs []string) error
	// SetPolicy is given the app's part of the policy, or nil if that is not known.
	SetPolicy func(*protocol.PolicyPart)
	Log       zerolog.Logger
}

// Service is the watch of one process.
type Service struct {
	opts    Options
	process string
	group   *async.Group
	wake    async.Signal
	peers   *peers
	health  *health
	clock   atomic.Pointer[reading]
	// policyDigest is that of the part of the policy in force. After Start, only the loop uses it.
	policyDigest string
	storedPolicy *protocol.PolicyPart

	mu      sync.Mutex
	session *session
}

// session is the watch under one URL and set of keys. Only the loop uses its last three fields.
type session struct {
	ctx    context.Context
	cancel context.CancelFunc
	client *signedhttp.Client
	server *signedhttp.Party
	issuer []string

	stopsAfter int64
	// mayWait is false until a watch has been answered, and again after a failure or a new directory. Such a watch is
	// answered at once, so both sides soon know where they stand.
	mayWait  bool
	failures int
}

// Open reads the stored directory. Call Configure next, and then Start.
func Open(ctx context.Context, opts Options) (*Service, error) {
	kept, err := opts.Store.Directory(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot read the stored directory: %w", err)
	}
	part, err := opts.Store.Policy(ctx)
	if err != nil {
		return nil, fmt.Errorf("cannot read the stored part of the policy: %w", err)
	}
	return &Service{
		opts: opts, process: rand.Text(), group: async.NewGroup(), wake: async.NewSignal(),
		peers: newPeers(opts, kept), health: newHealth(opts.Log), storedPolicy: part,
	}, nil
}

// Configure applies a config. If it changes how governance is reached, the open watch is replaced.
func (s *Service) Configure(c *config.Sidecar) {
	self := signedhttp.Self{AppID: c.AppID, Identity: c.Identity}
	server := self.Party(protocol.GovernanceID, c.Governance, s.opts.Governance)
	s.opts.Governance.Replace(server)
	gainedIdentity := s.peers.configure(c)

	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.session; old != nil {
		if !gainedIdentity && old.server.SameAs(server) {
			return
		}
		old.cancel()
		s.wake.Raise()
	}
	ctx, cancel := context.WithCancel(s.group.Context())
	client := &signedhttp.Client{Self: c.AppID, Transport: s.opts.Transport, MaxAnswer: maxAnswer}
	s.session = &session{ctx: ctx, cancel: cancel, client: client, server: server, issuer: issuer(c)}
}

// Start puts the stored part of the policy in force, and opens the watch.
func (s *Service) Start() {
	s.usePolicy(s.storedPolicy)
	s.storedPolicy = nil
	s.group.Loop(s.wake, s.round)
}

// Close ends the watch.
func (s *Service) Close() { s.group.Close() }

// round sends one watch, applies its answer, and returns the pause before the next.
func (s *Service) round(ctx context.Context) time.Duration {
	s.mu.Lock()
	current := s.session
	s.mu.Unlock()
	s.peers.keepIssuer()

	began := time.Now()
	held := current.mayWait
	current.mayWait = false
	answer, err := s.ask(current, held)
	switch {
	case current.ctx.Err() != nil:
		return 0
	case signedhttp.StatusOf(err) == http.StatusTooManyRequests:
		s.health.failed(err)
		return min(max(signedhttp.RetryAfter(err), maxPause), longPause)
	case err != nil && held:
		// A proxy may have cut it only because it took long. The next watch does not wait, and will show that.
		s.health.interrupted()
		return minRound - time.Since(began)
	case signedhttp.StatusOf(err) == http.StatusNotFound:
		s.health.unsupported()
		// Rules that can no longer be kept up to date would hide what a newer policy allows.
		s.takePolicy(nil)
		return jittered(longPause)
	case err != nil:
		current.failures++
		s.health.failed(err)
		return min(async.Backoff(current.failures), jittered(maxPause))
	}

	progress, err := s.apply(ctx, current, answer)
	if err != nil {
		current.failures++
		s.health.failed(err)
		return async.Backoff(current.failures)
	}
	current.failures = 0
	current.mayWait = answer.Directory == nil
	s.health.answered()
	if progress || !held {
		return 0
	}
	return minRound - time.Since(began)
}

// jittered shortens d at random by up to half, so that sidecars do not all call at once.
func jittered(d time.Duration) time.Duration { return d - mathrand.N(d/2) }

// ask sends a watch, and returns the answer if that is signed and can be read.
func (s *Service) ask(current *session, held bool) (*protocol.WatchAnswer, error) {
	watch := protocol.Watch{
		Envelope:     protocol.NewEnvelope(protocol.TypeWatch),
		Version:      protocol.Label(s.opts.Version),
		Process:      s.process,
		NoWait:       !held,
		WantsTime:    true,
		StopsAfter:   current.stopsAfter,
		WantsPolicy:  true,
		PolicyDigest: s.policyDigest,
	}
	s.peers.describe(&watch)
	call := signedhttp.Call{
		Kind:       protocol.TypeWatch,
		URL:        current.server.URL + protocol.PathWatch,
		RequestID:  string(protocol.NewID(time.Now())),
		Body:       protocol.Marshal(&watch),
		Background: true,
	}
	if held {
		call.Hold = protocol.WatchHold
	}
	sent := time.Now()
	signed, err := current.client.Do(current.ctx, current.server, call)
	if err != nil {
		return nil, err
	}
	if err := signed.Err(); err != nil {
		return nil, err
	}
	var answer protocol.WatchAnswer
	if malformed := protocol.Unmarshal(signed.Body, &answer); malformed != nil {
		return nil, fmt.Errorf("governance's answer to the watch cannot be read: %s", malformed.Message)
	}
	if answer.ArrivedAt != 0 {
		s.clock.Store(&reading{shown: time.UnixMilli(answer.ArrivedAt), sent: sent})
	}
	return &answer, nil
}

// apply carries out an answer, and reports whether it held anything new. The orders come first, since they may
// concern apps that the directory removes.
func (s *Service) apply(ctx context.Context, current *session, answer *protocol.WatchAnswer) (progress bool, _ error) {
	var stopsErr, directoryErr error
	if len(answer.Stops) > 0 {
		last := answer.Stops[len(answer.Stops)-1].Seq
		if err := s.opts.ApplyStops(ctx, answer.Stops); err != nil {
			stopsErr = fmt.Errorf("cannot carry out governance's orders to stop: %w", err)
		} else if last > current.stopsAfter {
			current.stopsAfter = last
			progress = true
		}
	}
	if answer.Policy != nil && s.takePolicy(answer.Policy) {
		progress = true
	}
	if answer.Directory != nil {
		directoryErr = s.peers.take(ctx, answer.Directory, current.issuer)
		progress = true
	}
	return progress, cmp.Or(stopsErr, directoryErr)
}
