package httpx

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/dustin/go-humanize"

	"imdp/internal/protocol"
)

const (
	// limitBytes is the name of the limit that budgets enforce.
	limitBytes = "limits.bytes_in_flight"
	// smallBudget is the room for bodies up to smallBody, which is separate from that for larger ones.
	smallBudget = 32 << 20
	// bodyPatience is short because the sender of a body may have no key: a signature covers the whole body.
	bodyPatience = 400 * time.Millisecond
	// bytesPerTimeout is how much of a body must arrive within each read timeout.
	bytesPerTimeout = 1 << 20
)

// FreeBody is the size up to which a request's body counts against no budget.
const FreeBody = firstChunk - 1

// TooLarge returns the error for something that is over limits.max_body.
func TooLarge(what string, limit int64) *protocol.Error {
	size := humanize.IBytes(uint64(limit))
	return protocol.Errorf(protocol.CodeLimitExceeded, "%s is larger than limits.max_body (%s)", what, size)
}

// Bodies reads the request bodies of one listener, within limits on size, time and memory.
type Bodies struct {
	maxBody      int64
	timeout      time.Duration
	small, large *Budget
	shed         func(limit string)
}

// NewBodies returns a reader whose large bodies share inFlight bytes. Each body that is refused or dropped for
// lack of room is reported to shed.
func NewBodies(maxBody, inFlight int64, timeout time.Duration, shed func(limit string)) *Bodies {
	newBudget := func(size int64) *Budget {
		budget := NewBudget(size, bodyPatience, shed)
		budget.free = firstChunk
		budget.maxWait = timeout / 2
		return budget
	}
	return &Bodies{
		maxBody: maxBody, timeout: timeout, shed: shed,
		small: newBudget(smallBudget), large: newBudget(inFlight),
	}
}

// Use reads the body and calls use with it. The body counts against the budget until use returns.
func (b *Bodies) Use(w http.ResponseWriter, r *http.Request, use func(body []byte) error) error {
	return b.UseUntil(w, r, func(body []byte, _ func()) error { return use(body) })
}

// UseUntil is Use for a handler that goes on after it has finished with the body. It says so by calling release.
func (b *Bodies) UseUntil(w http.ResponseWriter, r *http.Request, use func(body []byte, release func()) error) error {
	small, large := b.small.Hold(), b.large.Hold()
	release := func() {
		large.Release()
		small.Release()
	}
	defer release()
	body, err := b.read(w, r, small, large)
	switch {
	case err == nil:
		r.Body = http.NoBody
		return use(body, release)
	case errors.Is(err, ErrAnswerTooLarge):
		return TooLarge("the body", b.maxBody)
	case errors.Is(err, errNoRoom):
		b.shed(limitBytes)
		return protocol.Errorf(protocol.CodeOverloaded, "the bodies being read already fill %s", limitBytes).
			RetryAfter(1)
	case errors.Is(err, ErrDropped):
		return protocol.Errorf(protocol.CodeOverloaded, "%s", err).RetryAfter(1)
	}
	return protocol.Invalid("", "did not arrive whole, or stalled for longer than limits.read_timeout (%s)", b.timeout)
}

func (b *Bodies) read(w http.ResponseWriter, r *http.Request, small, large *Hold) ([]byte, error) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	control := http.NewResponseController(w)
	interrupt := func() {
		cancel()
		_ = control.SetReadDeadline(time.Now())
	}
	paced := &pacedBody{body: r.Body, control: control, timeout: b.timeout, left: b.timeout}
	switch {
	case r.ContentLength > b.maxBody:
		return nil, ErrAnswerTooLarge
	case r.ContentLength > smallBody:
		return large.read(ctx, paced, r.ContentLength, interrupt)
	case r.ContentLength >= 0:
		return small.read(ctx, r.Body, r.ContentLength, interrupt)
	}

	// A body of unknown length starts in the budget for small bodies, and moves if it turns out to be large.
	start, err := small.read(ctx, io.LimitReader(r.Body, smallBody+1), min(smallBody+1, b.maxBody), interrupt)
	if err != nil || len(start) <= smallBody {
		return start, err
	}
	// Waiting for the move counts as being slow, so that large bodies cannot fill the budget for small ones.
	_, err = small.transfer(interrupt, func() (int, error) { return 0, large.take(ctx, smallBody, b.maxBody) })
	if err != nil {
		return nil, err
	}
	small.Release()
	return large.read(ctx, io.MultiReader(bytes.NewReader(start), paced), b.maxBody, interrupt)
}

// pacedBody fails unless each bytesPerTimeout of a body arrives within the timeout. Time between reads, which is
// spent waiting for room, does not count against the sender.
type pacedBody struct {
	body    io.Reader
	control *http.ResponseController
	timeout time.Duration
	// arrived is how much of the current bytesPerTimeout has been read, and left is the time left for the rest.
	arrived int
	left    time.Duration
}

func (p *pacedBody) Read(buffer []byte) (int, error) {
	deadline := time.Now().Add(p.left)
	_ = p.control.SetReadDeadline(deadline)
	n, err := p.body.Read(buffer)
	if err == io.EOF {
		// A deadline that passed later would cancel the request's context.
		_ = p.control.SetReadDeadline(time.Time{})
	}
	p.left = time.Until(deadline)
	p.arrived += n
	if p.arrived >= bytesPerTimeout {
		p.arrived = 0
		p.left = p.timeout
	}
	return n, err
}
