package httpx

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/sync/semaphore"

	"imdp/internal/protocol"
)

const (
	// Bodies up to smallBody have a budget of their own, so large uploads cannot hold up ordinary messages.
	smallBody   = 64 << 10
	smallBudget = 32 << 20
	// stride is how much of a body must arrive within each read timeout.
	stride = 1 << 20
)

// TransferTime is how long one exchange with a body of the given size may take.
func TransferTime(size int) time.Duration {
	return 10*time.Second + time.Duration(size>>20)*2*time.Second
}

// TooLarge is the error for something over limits.max_body.
func TooLarge(what string, limit int64) *protocol.Error {
	return protocol.Errorf(
		protocol.CodeLimitExceeded,
		"%s is larger than limits.max_body (%s)",
		what,
		humanize.IBytes(uint64(limit)),
	)
}

// Bodies reads request bodies within a size limit, a time limit and a budget of bytes held at once.
type Bodies struct {
	maxBody      int64
	timeout      time.Duration
	small, large *semaphore.Weighted
	shed         func(limit string)
}

// NewBodies makes the reader of one listener. Shed is told of each body that is refused for want of room.
func NewBodies(maxBody, inFlight int64, timeout time.Duration, shed func(limit string)) *Bodies {
	return &Bodies{maxBody, timeout, semaphore.NewWeighted(smallBudget), semaphore.NewWeighted(inFlight), shed}
}

// Use reads the body and calls use with it. The body counts against the budget until use returns.
func (b *Bodies) Use(w http.ResponseWriter, r *http.Request, use func(body []byte) error) error {
	if r.ContentLength > b.maxBody {
		return TooLarge("the body", b.maxBody)
	}
	var body []byte
	for _, size := range b.sizes(r.ContentLength) {
		release, err := b.reserve(r.Context(), size)
		if err != nil {
			return err
		}
		defer release()
		var whole bool
		if body, whole, err = b.fill(w, r, body, size); err != nil {
			return protocol.Invalid(
				"",
				"did not arrive whole, or stalled for longer than limits.read_timeout (%s)",
				b.timeout,
			)
		}
		if whole {
			r.Body = http.NoBody
			return use(body)
		}
	}
	return TooLarge("the body", b.maxBody)
}

// sizes are the reservations to try in turn. A body of unknown length is first taken to be small.
func (b *Bodies) sizes(length int64) []int64 {
	if length >= 0 {
		return []int64{length}
	}
	return []int64{min(smallBody, b.maxBody), b.maxBody}
}

func (b *Bodies) reserve(ctx context.Context, size int64) (release func(), err error) {
	budget := b.large
	if size <= smallBody {
		budget = b.small
	}
	if !budget.TryAcquire(size) {
		ctx, cancel := context.WithTimeout(ctx, b.timeout/2)
		defer cancel()
		if budget.Acquire(ctx, size) != nil {
			b.shed("limits.bytes_in_flight")
			return nil, protocol.Errorf(protocol.CodeOverloaded, "the bodies being read already fill limits.bytes_in_flight").
				RetryAfter(1)
		}
	}
	return func() { budget.Release(size) }, nil
}

// fill reads on from start, and reports whether the body ended within size bytes.
func (b *Bodies) fill(
	w http.ResponseWriter,
	r *http.Request,
	start []byte,
	size int64,
) (body []byte, whole bool, err error) {
	// The spare byte is where the end of the body, or the excess, shows.
	body = append(make([]byte, 0, size+1), start...)
	for next := 0; len(body) < cap(body); {
		if size > smallBody && len(body) >= next {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(b.timeout))
			next = len(body) + stride
		}
		n, err := r.Body.Read(body[len(body):cap(body)])
		body = body[:len(body)+n]
		if errors.Is(err, io.EOF) {
			return body, int64(len(body)) <= size, nil
		} else if err != nil {
			return nil, false, err
		}
	}
	return body, false, nil
}

// ErrAnswerTooLarge is ReadAnswer's error for a body over its limit.
var ErrAnswerTooLarge = errors.New("the answer is larger than limits.max_body")

// ReadAnswer reads and closes the body of an answer of at most limit bytes.
func ReadAnswer(answer *http.Response, limit int64) ([]byte, error) {
	defer answer.Body.Close()
	if answer.ContentLength > limit {
		return nil, ErrAnswerTooLarge
	}
	if answer.ContentLength >= 0 {
		body := make([]byte, answer.ContentLength)
		_, err := io.ReadFull(answer.Body, body)
		return body, err
	}
	body, err := io.ReadAll(io.LimitReader(answer.Body, limit+1))
	if int64(len(body)) > limit {
		return nil, ErrAnswerTooLarge
	}
	return body, err
}
