// Package webhook posts a store's notifications to the receivers of `notify`, as Standard Webhooks. Each receiver is a
// lane of an outbox pump, so one that is down or slow delays no other.
package webhook

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"imdp/internal/platform/async"
	"imdp/internal/platform/config"
	"imdp/internal/platform/notify"
	"imdp/internal/platform/outbox"
	"imdp/internal/platform/sqldb"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
)

const (
	// laneSlots is how many posts one receiver gets at once, and laneBytes is far more than their bodies need.
	laneSlots = 32
	laneBytes = 1 << 20
	// The pause between two tries doubles from firstPause to maxPause.
	firstPause = time.Second
	maxPause   = 5 * time.Minute
)

// Options are what a Sender depends on.
type Options struct {
	Queue *notify.Queue
	// Transport must not follow redirects.
	Transport http.RoundTripper
	Metrics   *telemetry.Metrics
	Log       zerolog.Logger
}

// Sender sends the notifications of one queue.
type Sender struct {
	opts     Options
	pump     *outbox.Pump
	group    *async.Group
	problems *problems
	// maxOwed is lower in tests.
	maxOwed int
	// receivers holds each receiver under the name of its lane.
	receivers atomic.Pointer[map[string]config.Receiver]
}

// Start begins to send, first whatever was undelivered when the store was last closed.
func Start(opts Options, receivers []config.Receiver) *Sender {
	s := &Sender{opts: opts, group: async.NewGroup(), problems: newProblems(), maxOwed: maxOwed}
	s.pump = outbox.New(knownLanes{opts.Queue, s}, s.send, laneBytes, opts.Log)
	s.pump.LaneSlots = laneSlots
	s.SetReceivers(receivers)
	if len(receivers) > 0 {
		// The store logs its own failures, and the claims also expire.
		_ = opts.Queue.ReleaseClaims(outbox.ClaimTime)
	}
	opts.Metrics.WatchNotifications(s.owed)
	s.pump.Start()
	s.group.Loop(opts.Queue.Added, func(context.Context) time.Duration {
		s.pump.Wake()
		return time.Hour
	})
	s.group.Loop(nil, s.sweep)
	return s
}

// SetReceivers replaces the receivers. What is owed to a removed one stays in the store until it is given up, because
// another replica may have that receiver, or it may be put back.
func (s *Sender) SetReceivers(receivers []config.Receiver) {
	byLane := map[string]config.Receiver{}
	subscribers := notify.Subscribers{}
	for _, r := range receivers {
		lane := s.opts.Queue.LaneOf(string(r.URL))
		byLane[lane] = r
		for _, event := range r.Events {
			subscribers[event] = append(subscribers[event], lane)
		}
	}
	s.receivers.Store(&byLane)
	s.opts.Queue.Subscribe(subscribers)
	s.pump.Wake()
}

// Close aborts the posts in flight. Their notifications stay in the store.
func (s *Sender) Close() {
	s.group.Close()
	s.pump.Close()
}

func (s *Sender) receiver(lane string) (config.Receiver, bool) {
	r, known := (*s.receivers.Load())[lane]
	return r, known
}

// knownLanes hides from the pump the lanes that this replica has no receiver for.
type knownLanes struct {
	*notify.Queue
	sender *Sender
}

func (k knownLanes) Lanes(ctx context.Context) ([]sqldb.Lane, error) {
	receivers := *k.sender.receivers.Load()
	if len(receivers) == 0 {
		return nil, nil
	}
	lanes, err := k.Queue.Lanes(ctx)
	return slices.DeleteFunc(lanes, func(lane sqldb.Lane) bool {
		_, known := receivers[lane.Name]
		return !known
	}), err
}

// send is the pump's outbox.Send.
func (s *Sender) send(ctx context.Context, lane, id string) error {
	queue := s.opts.Queue
	r, known := s.receiver(lane)
	n, owed, err := queue.Get(ctx, id)
	if !known || !owed || err != nil {
		return outbox.ErrNotSent
	}
	if n.Tries > 0 {
		s.opts.Metrics.Retried(protocol.TypeNotification)
	}
	err = post(ctx, s.opts.Transport, r, n)
	s.problems.noteTry(lane, err)
	if err == nil {
		queue.Remove(id)
		return nil
	}
	err = fmt.Errorf("%s: %w", r.Name, err)
	pause := backoff(n.Tries + 1)
	if refused, ok := errors.AsType[*refusal](err); ok {
		if refused.status == http.StatusGone {
			queue.Remove(id)
			s.reportGivenUp(lane, 1, "the receiver answered 410 Gone; remove it from `notify`")
			return err
		}
		// Retry-After is about the receiver, so it also holds for the notifications behind this one.
		s.pump.Pause(lane, refused.retryAfter)
		pause = max(pause, refused.retryAfter)
	}
	// If this fails, the notification is due again when its claim expires.
	_ = queue.Postpone(id, pause)
	return err
}

// backoff returns the pause after the given number of failures. It is shortened at random by up to half, so that
// retries spread out.
func backoff(failures int) time.Duration {
	pause := min(firstPause<<min(failures-1, 10), maxPause)
	return pause - rand.N(pause/2)
}
