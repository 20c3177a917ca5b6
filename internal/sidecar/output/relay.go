package output

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"imdp/internal/platform/async"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/peerclient"
)

const (
	// messageSize is about how much text one OUTPUT carries, unless the peer has refused that as too large.
	messageSize = 256 << 10
	// minShare is the least that a stream may put into a message of ordinary size.
	minShare = 2 << 10
	// sendInterval is the pause after a message, so that under load one message carries the pieces of many streams.
	sendInterval = 2 * time.Millisecond
	// maxRetryDelay is short because a reader is waiting, and because there is only one message for each peer.
	maxRetryDelay = 500 * time.Millisecond
	// probeInterval is how often a quiet stream asks what its sender has. That refills a sender that has restarted, and
	// shows when the delegation has ended.
	probeInterval = 2 * time.Second
	// quietTime is how long a stream must have been in no message to be probed. A probe costs the sender a read of its
	// store, during which the other streams wait.
	quietTime = probeInterval / 2
	// flushPatience is how long messages may fail before results stop waiting for them.
	flushPatience = 2 * time.Second
	// maxSetbacks is how often a sender may have less than it was sent, before the stream is closed.
	maxSetbacks = 32
)

// Relay copies the logs of tasks to their senders. Each sender has one goroutine and one message in flight, which
// carries the new pieces of all its tasks.
type Relay struct {
	logs  *Logs
	peers *peerclient.Client
	log   zerolog.Logger
	group *async.Group

	// mu guards lanes, and the fields of lanes and streams that say so.
	mu    sync.Mutex
	lanes map[string]*lane
}

// lane is the streams of one sender.
type lane struct {
	peer string
	wake async.Signal
	// size is the size of the next message, and failingSince is zero unless the last one failed.
	size         int
	failingSince time.Time

	// The relay's mutex guards these fields.
	streams map[Ref]*stream
	queue   []*stream
	sending bool
}

// stream is the state of one log's copy. It may be forgotten at any time, because the sender says what it has.
type stream struct {
	ref Ref
	// sent is where the sender's copy is taken to end.
	sent     protocol.Position
	sentAt   time.Time
	setbacks int

	// The relay's mutex guards these fields.
	queued bool
	// closed means that the sender wants nothing. The stream is kept until the next probe, so that each further piece
	// does not cause a message.
	closed bool
	// flushed, unless it is nil, must be closed when the sender has all that it will get.
	flushed chan struct{}
}

// next says what becomes of a stream after a message.
type next int

const (
	sendMore next = iota
	caughtUp
	closeStream
)

// NewRelay returns a relay for the logs of tasks. The caller must close it.
func NewRelay(logs *Logs, peers *peerclient.Client, log zerolog.Logger) *Relay {
	return &Relay{logs: logs, peers: peers, log: log, group: async.NewGroup(), lanes: map[string]*lane{}}
}

// Close stops the relay.
func (r *Relay) Close() { r.group.Close() }

// Wake says that a log has grown. It does not block.
func (r *Relay) Wake(ref Ref) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if l, s := r.streamLocked(ref); !s.closed {
		l.enqueue(s)
	}
}

// Flush returns when the sender has confirmed the whole log, does not want it, or has been unreachable for a while.
func (r *Relay) Flush(ctx context.Context, ref Ref) {
	r.mu.Lock()
	l, s := r.streamLocked(ref)
	l.enqueue(s)
	if s.flushed == nil {
		s.flushed = make(chan struct{})
	}
	flushed := s.flushed
	r.mu.Unlock()
	select {
	case <-flushed:
	case <-ctx.Done():
	case <-r.group.Context().Done():
	}
}

// Idle reports whether there is nothing to send.
func (r *Relay) Idle() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, l := range r.lanes {
		if l.sending || len(l.queue) > 0 {
			return false
		}
	}
	return true
}

func (r *Relay) streamLocked(ref Ref) (*lane, *stream) {
	l := r.lanes[ref.Sender()]
	if l == nil {
		l = &lane{peer: ref.Sender(), wake: async.NewSignal(), size: messageSize, streams: map[Ref]*stream{}}
		r.lanes[l.peer] = l
		r.group.Go(func(ctx context.Context) { r.run(ctx, l) })
	}
	if l.streams[ref] == nil {
		l.streams[ref] = &stream{ref: ref}
	}
	return l, l.streams[ref]
}

func (l *lane) enqueue(s *stream) {
	if !s.queued {
		s.queued = true
		l.queue = append(l.queue, s)
		l.wake.Raise()
	}
}

// run serves a lane until it has no streams.
func (r *Relay) run(ctx context.Context, l *lane) {
	probes := time.NewTicker(probeInterval)
	defer probes.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-probes.C:
			if !r.probe(l) {
				return
			}
		case <-l.wake:
			async.Sleep(ctx, r.sendNext(ctx, l))
		}
	}
}

// probe forgets the closed streams and queues the quiet ones. If no stream is left, it removes the lane and reports
// false.
func (r *Relay) probe(l *lane) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for ref, s := range l.streams {
		if s.closed && !s.queued {
			delete(l.streams, ref)
		} else if time.Since(s.sentAt) >= quietTime {
			l.enqueue(s)
		}
	}
	if len(l.streams) == 0 {
		delete(r.lanes, l.peer)
	}
	return len(l.streams) > 0
}

// sendNext sends one message for the streams that have waited longest, and returns the pause before the next.
func (r *Relay) sendNext(ctx context.Context, l *lane) time.Duration {
	batch := r.dequeue(l)
	if len(batch) == 0 {
		return 0
	}
	began := time.Now()
	for _, s := range batch {
		s.sentAt = began
	}
	outcomes := make([]next, len(batch))
	err := async.Protect(func() error { return r.exchange(ctx, l, batch, outcomes) })
	switch tooLarge := signedhttp.TooLarge(err) != nil; {
	case tooLarge && l.size > pieceOverhead:
		l.size /= 4
		err = nil
	case tooLarge || isRefusal(err):
		r.log.Debug().Err(err).Str("sender", l.peer).Msg("the sender takes no output")
		outcomes = slices.Repeat([]next{closeStream}, len(batch))
		err = nil
	case async.IsPanic(err):
		r.log.Error().Err(err).Msg("the sending of output failed because of a bug in imdp")
	}
	pause := sendInterval
	if err == nil {
		l.failingSince = time.Time{}
	} else {
		if l.failingSince.IsZero() {
			l.failingSince = began
		}
		pause = min(sendInterval+time.Since(l.failingSince), maxRetryDelay)
	}
	r.settle(l, batch, outcomes)
	return pause
}

// isRefusal reports whether a peer will not take an OUTPUT. One that lacks the route does not sign its answer.
func isRefusal(err error) bool {
	status := signedhttp.StatusOf(err)
	mayPass := []int{http.StatusUnauthorized, http.StatusRequestTimeout, http.StatusTooManyRequests}
	refused := status >= 200 && status < 500 && !slices.Contains(mayPass, status)
	return refused || status == http.StatusNotImplemented || protocol.AsError(err) != nil
}

func (r *Relay) dequeue(l *lane) []*stream {
	r.mu.Lock()
	defer r.mu.Unlock()
	count := min(len(l.queue), max(l.size/minShare, 1))
	batch := slices.Clone(l.queue[:count])
	l.queue = slices.Delete(l.queue, 0, count)
	for _, s := range batch {
		s.queued = false
	}
	if len(l.queue) > 0 {
		l.wake.Raise()
	}
	l.sending = count > 0
	return batch
}

// exchange sends what is new in each stream's log, and sets the outcomes.
func (r *Relay) exchange(ctx context.Context, l *lane, batch []*stream, outcomes []next) error {
	shares := make([]protocol.OutputStream, len(batch))
	ends := make([]protocol.Position, len(batch))
	err := r.logs.Each(len(batch), func(i int) (err error) {
		s := batch[i]
		shares[i] = protocol.OutputStream{DelegationID: s.ref.ID(), After: s.sent}
		shares[i].Pieces, ends[i], err = r.logs.read(ctx, s.ref, s.sent, l.size/len(batch))
		if err == nil && ends[i] == (protocol.Position{}) {
			// The log has been dropped or lost.
			outcomes[i] = closeStream
		}
		return err
	})
	if err != nil || !slices.Contains(outcomes, sendMore) {
		return err
	}
	receipts, err := r.peers.Output(ctx, l.peer, shares)
	for i, receipt := range receipts {
		if outcomes[i] != closeStream {
			outcomes[i] = batch[i].advance(shares[i], receipt, ends[i])
		}
	}
	return err
}

// advance takes the receipt for a share of a log that has the given end.
func (s *stream) advance(share protocol.OutputStream, receipt protocol.OutputReceipt, end protocol.Position) next {
	expected := share.After
	if count := len(share.Pieces); count > 0 {
		expected = share.Pieces[count-1].End()
	}
	if receipt.End.Before(expected) {
		s.setbacks++
	}
	if receipt.Closed || !receipt.End.Valid() || s.setbacks > maxSetbacks {
		return closeStream
	}
	s.sent = receipt.End
	if s.sent.Before(end) {
		return sendMore
	}
	return caughtUp
}

// settle queues the streams that have more to send, and ends the flushes that need not wait any longer.
func (r *Relay) settle(l *lane, batch []*stream, outcomes []next) {
	r.mu.Lock()
	defer r.mu.Unlock()
	l.sending = false
	for i, s := range batch {
		s.closed = outcomes[i] == closeStream
		if outcomes[i] == sendMore {
			l.enqueue(s)
		}
		if !s.queued && s.flushed != nil {
			s.endFlush()
			delete(l.streams, s.ref)
		}
	}
	// A flush gives up only directly after a failure. If the sender has just come back, its result would otherwise
	// overtake output that could have been delivered.
	if !l.failingSince.IsZero() && time.Since(l.failingSince) >= flushPatience {
		for _, s := range l.streams {
			s.endFlush()
		}
	}
}

func (s *stream) endFlush() {
	if s.flushed != nil {
		close(s.flushed)
		s.flushed = nil
	}
}
