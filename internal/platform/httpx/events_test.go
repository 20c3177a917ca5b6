package httpx

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func readEvents(t *testing.T, stream io.Reader, limit int64) (events []Event, _ error) {
	for event, err := range Events(t.Context(), io.NopCloser(stream), limit, nil) {
		if err != nil {
			return events, err
		}
		events = append(events, event)
	}
	return events, nil
}

func TestAnEventIsDeliveredAsSoonAsItIsComplete(t *testing.T) {
	for _, newline := range []string{"\n", "\r\n", "\r"} {
		withFakeClock(t, func(t *testing.T) {
			reader, writer := io.Pipe()
			defer reader.Close()
			text := strings.ReplaceAll(": comment\n\nevent: e\nid: 7\ndata: a\ndata: b\n\n", "\n", newline)
			go func() { _, _ = io.WriteString(writer, text) }()
			for event, err := range Events(t.Context(), io.NopCloser(iotest.OneByteReader(reader)), 100, nil) {
				require.NoError(t, err)
				assert.Equal(t, Event{LastEventID: "7", Type: "e", Data: "a\nb"}, event)
				break
			}
		})
	}
}

func TestTheEndOfAnEventStream(t *testing.T) {
	events, err := readEvents(t, strings.NewReader("data: last"), 100)
	require.NoError(t, err)
	assert.Equal(t, []Event{{Data: "last"}}, events)

	broken := io.MultiReader(strings.NewReader("data: cut"), iotest.ErrReader(io.ErrUnexpectedEOF))
	events, err = readEvents(t, broken, 100)
	assert.ErrorIs(t, err, io.ErrUnexpectedEOF)
	assert.Empty(t, events)

	for _, size := range []int{101, mib} {
		_, err = readEvents(t, strings.NewReader("data: "+strings.Repeat("x", size)+"\n\n"), 100)
		assert.ErrorIs(t, err, ErrAnswerTooLarge)
	}
}

// The parser scans the whole event after each read, so the number of reads must grow only with the logarithm of
// the event's size.
func TestALargeEventIsReadInLinearTime(t *testing.T) {
	source := &eventSource{ctx: t.Context(), stream: &slowSource{size: 15 * mib}}
	n, err := source.Read(make([]byte, 8*mib))
	require.NoError(t, err)
	assert.Equal(t, 8*mib, n, "one read fills the parser's buffer, although the bytes arrive in small pieces")

	events, err := readEvents(t, strings.NewReader("data: "+strings.Repeat("x", mib)+"\n\n"), mib)
	require.NoError(t, err)
	assert.Len(t, events[0].Data, mib)
}

func TestOnlyTheCurrentEventHoldsRoom(t *testing.T) {
	withFakeClock(t, func(t *testing.T) {
		budget := newTestBudget(mib)
		reader, writer := io.Pipe()
		go func() {
			defer writer.Close()
			for range 3 {
				_, _ = io.WriteString(writer, "data: "+strings.Repeat("x", mib)+"\n\n")
				time.Sleep(time.Minute)
				assert.Zero(t, budget.inUse())
			}
		}()
		for _, err := range Events(t.Context(), reader, mib, budget.Hold()) {
			require.NoError(t, err)
			assert.InDelta(t, eventCopies*mib, budget.inUse(), smallBody)
		}
	})
}

func TestTheEventAtWhichTheCallerLeavesKeepsRoomForOneCopy(t *testing.T) {
	budget := newTestBudget(mib)
	stream := io.NopCloser(strings.NewReader("data: " + strings.Repeat("x", mib) + "\n\n"))
	for _, err := range Events(t.Context(), stream, mib, budget.Hold()) {
		require.NoError(t, err)
		break
	}
	assert.InDelta(t, mib, budget.inUse(), smallBody)
}

func FuzzEventsDoNotDependOnHowBytesArrive(f *testing.F) {
	f.Add("event: a\r\ndata: b\r\n\r\n: c\n\nid: 1\rdata\r\rdata: d")
	f.Fuzz(func(t *testing.T, stream string) {
		whole, err := readEvents(t, strings.NewReader(stream), mib)
		require.NoError(t, err)
		piecewise, err := readEvents(t, iotest.OneByteReader(strings.NewReader(stream)), mib)
		require.NoError(t, err)
		assert.Equal(t, whole, piecewise)
	})
}

func BenchmarkEvent15MiB(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		stream := io.MultiReader(strings.NewReader("data: "), &slowSource{size: 15 * mib})
		for _, err := range Events(b.Context(), io.NopCloser(stream), 16*mib, nil) {
			require.NoError(b, err)
		}
	}
}
