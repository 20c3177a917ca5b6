package output

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/config"
	"imdp/internal/platform/sqldb"
	"imdp/internal/platform/telemetry"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/store"
	"imdp/internal/test/kit/dbtest"
	"imdp/internal/test/kit/memnet"
	"imdp/internal/test/kit/seeded"
)

func init() { seeded.Checks(40) }

const maxBody = 1 << 20

var start = protocol.Position{Attempt: 1}

func at(attempt, part, offset int64) protocol.Position {
	return protocol.Position{Attempt: attempt, Part: part, Offset: offset}
}

func newRef() Ref { return store.NewTaskRef("a", protocol.NewID(time.Now())) }

func newLogs(t testing.TB, s *store.Store, side store.Side) *Logs {
	logs := NewLogs(s, side, config.Limits{MaxBody: maxBody, BytesInFlight: maxBody}, telemetry.NewMetrics())
	t.Cleanup(logs.Close)
	return logs
}

// onEachStorage runs a test on logs in memory and, with the integration tag, in PostgreSQL.
func onEachStorage(t *testing.T, test func(*testing.T, *Logs)) {
	t.Parallel()
	dbtest.Each(t, func(t *testing.T, newStore func() string) {
		opts := sqldb.Options{Source: newStore(), Owner: "b", Lease: time.Minute, Log: zerolog.Nop()}
		s, err := store.Open(t.Context(), opts)
		require.NoError(t, err)
		t.Cleanup(s.Close)
		test(t, newLogs(t, s, store.SideTask))
	})
}

// write begins a part, and appends the pieces to it.
func write(t require.TestingT, logs *Logs, ref Ref, part protocol.Position, pieces ...string) (end protocol.Position) {
	err := logs.Begin(ref, part)
	for _, text := range pieces {
		require.NoError(t, err)
		end, err = logs.Write(ref, part.Attempt, text)
	}
	require.NoError(t, err)
	return end
}

// replay returns the events after an id. With finish, the delegation has ended and its result gave that end.
func replay(
	t require.TestingT,
	logs *Logs,
	ref Ref,
	after string,
	finish ...*protocol.Position,
) []agentapi.OutputEvent {
	var all []agentapi.OutputEvent
	reader, err := logs.NewReader(after, func(events []agentapi.OutputEvent) { all = append(all, events...) })
	require.NoError(t, err)
	if len(finish) > 0 {
		require.NoError(t, reader.Finish(context.Background(), ref, finish[0]))
	} else {
		require.NoError(t, reader.CatchUp(context.Background(), ref))
	}
	return all
}

// transcript joins the text of events, with each break's reason in angle brackets.
func transcript(events []agentapi.OutputEvent) string {
	var text strings.Builder
	for _, event := range events {
		text.WriteString(event.Text)
		if event.Break != nil {
			text.WriteString("<" + string(event.Break.Reason) + ">")
		}
	}
	return text.String()
}

func TestAReaderGetsTheRestFromAnyEvent(t *testing.T) {
	onEachStorage(t, func(t *testing.T, logs *Logs) {
		piece := rapid.Custom(func(t *rapid.T) string {
			text := rapid.StringN(1, 8, -1).Draw(t, "text")
			return strings.Repeat(text, rapid.SampledFrom([]int{1, 1, 1, 3000}).Draw(t, "times"))
		})
		rapid.Check(t, func(t *rapid.T) {
			ref, part := newRef(), start
			var want string
			for range rapid.IntRange(1, 3).Draw(t, "parts") {
				pieces := rapid.SliceOfN(piece, 1, 3).Draw(t, "pieces")
				if want != "" && rapid.Bool().Draw(t, "new attempt") {
					part = at(part.Attempt+1, 0, 0)
					want += "<new_attempt>"
				} else if want != "" {
					part.Part++
					want += "<lost>"
				}
				write(t, logs, ref, part, pieces...)
				want += strings.Join(pieces, "")
			}
			events := replay(t, logs, ref, "")
			require.Equal(t, want, transcript(events))
			for _, event := range events {
				require.True(t, utf8.ValidString(event.Text) && len(event.Text) <= maxPiece)
			}
			last := rapid.IntRange(0, len(events)-1).Draw(t, "last event")
			require.Equal(t, transcript(events[last+1:]), transcript(replay(t, logs, ref, events[last].ID)))
		})
	})
}

func TestLogs(t *testing.T) {
	onEachStorage(t, func(t *testing.T, logs *Logs) {
		t.Run("small pieces stay as they were written", func(t *testing.T) {
			ref := newRef()
			write(t, logs, ref, start, "a", "\x00é", "\xff")
			want := []agentapi.OutputEvent{
				{ID: "1.0.1", Text: "a"}, {ID: "1.0.4", Text: "\x00é"}, {ID: "1.0.7", Text: "\uFFFD"},
			}
			assert.Equal(t, want, replay(t, logs, ref, ""))
			assert.Equal(t, "<lost>\uFFFD", transcript(replay(t, logs, ref, "1.0.3")), "an id inside a character")
		})
		t.Run("a copy takes what is new, and waits for what is missing", func(t *testing.T) {
			ref := newRef()
			put := func(after, from protocol.Position, text string) protocol.Position {
				end, found, err := logs.Copy(ref, after, []protocol.Piece{{Position: from, Text: text}})
				require.NoError(t, err)
				require.True(t, found)
				return end
			}
			write(t, logs, ref, protocol.Position{})
			assert.Equal(t, at(1, 0, 3), put(protocol.Position{}, start, "abc"))
			assert.Equal(t, at(1, 0, 3), put(protocol.Position{}, start, "ab"))
			assert.Equal(t, at(1, 0, 5), put(start, at(1, 0, 1), "bcde"))
			assert.Equal(t, at(1, 0, 5), put(at(1, 0, 7), at(1, 0, 7), "h"))
			assert.Equal(t, at(1, 0, 8), put(at(1, 0, 5), at(1, 0, 7), "h"), "the other log lacks it too")
			assert.Equal(t, "abcde<lost>h", transcript(replay(t, logs, ref, "")))
		})
		t.Run("only the current attempt writes", func(t *testing.T) {
			ref := newRef()
			write(t, logs, ref, at(2, 0, 0), "new")
			assert.Equal(t, at(2, 0, 3), write(t, logs, ref, start, "old"))
			assert.Equal(t, "<new_attempt>new", transcript(replay(t, logs, ref, "")))
		})
		t.Run("the limit holds for all attempts together", func(t *testing.T) {
			ref, most := newRef(), strings.Repeat("x", maxBody-2)
			assert.Equal(t, at(1, protocol.PartCut, 0), write(t, logs, ref, start, most, "y", "zz", "z"))
			end := write(t, logs, ref, at(2, 0, 0), "z")
			got := strings.TrimPrefix(transcript(replay(t, logs, ref, "", &end)), most)
			assert.Equal(t, "y<new_attempt><limit>", got)
		})
		t.Run("the end shows what is missing", func(t *testing.T) {
			ref, gone := newRef(), newRef()
			end := write(t, logs, ref, start, "abc")
			assert.Equal(t, "abc", transcript(replay(t, logs, ref, "", &end)))
			assert.Equal(t, "abc<lost>", transcript(replay(t, logs, ref, "", nil)), "a cancel")
			assert.Equal(t, "abc<lost>", transcript(replay(t, logs, ref, "", new(end.Plus(1)))))
			assert.Equal(t, "<lost>", transcript(replay(t, logs, gone, "", &end)))
			assert.Empty(t, replay(t, logs, gone, "1.0.3", &end), "this reader has had everything")
			lost := replay(t, logs, gone, "1.0.3", nil)
			require.Equal(t, "<lost>", transcript(lost))
			assert.Empty(t, replay(t, logs, gone, lost[0].ID, nil))
		})
		t.Run("a log is purged once it has expired", func(t *testing.T) {
			ref, now := newRef(), time.Now()
			end := write(t, logs, ref, start, "abc")
			require.NoError(t, logs.storage.Expire(ref, now.Add(time.Second)))
			open, err := logs.storage.Unexpiring(t.Context())
			require.NoError(t, err)
			assert.NotEmpty(t, open)
			assert.NotContains(t, open, ref)
			require.NoError(t, logs.storage.Purge(now))
			assert.Equal(t, "abc", transcript(replay(t, logs, ref, "", &end)))
			require.NoError(t, logs.storage.Purge(now.Add(time.Second)))
			write(t, logs, ref, at(1, 1, 0), "d")
			assert.Equal(t, "<lost>d", transcript(replay(t, logs, ref, "")))
		})
	})
}

func TestMemoryDropsTheOldestText(t *testing.T) {
	logs := newLogs(t, memnet.NewStore(t, "b"), store.SideTask)
	kept := logs.storage.(*memory)
	old, slow := newRef(), newRef()
	write(t, logs, slow, start, "a")
	write(t, logs, old, start, "old")
	for range 8 {
		write(t, logs, newRef(), start, strings.Repeat("x", maxBody/2))
		write(t, logs, slow, start, "b")
		assert.LessOrEqual(t, kept.used, kept.limit)
	}
	assert.Equal(t, "<lost>", transcript(replay(t, logs, old, "")))
	assert.Equal(t, "abbbbbbbb", transcript(replay(t, logs, slow, "")))

	page := httptest.NewRecorder()
	logs.metrics.Handler().ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	assert.Contains(t, page.Body.String(), `imdp_output_breaks_total{reason="lost"} 1`)
	assert.Regexp(t, `imdp_output_dropped_bytes_total{side="task"} [1-9]`, page.Body.String())
}

func TestSharedLogsDropEndedTextFirstAndThenTheLargest(t *testing.T) {
	onEachStorage(t, func(t *testing.T, logs *Logs) {
		if !logs.store.Shared() {
			t.Skip("only replicas share logs")
		}
		var dropped int64
		logs.storage.Close()
		logs.storage = logs.store.OutputLogs(store.SideTask, 2000, func(bytes int64) { dropped += bytes })
		purge := func() { require.NoError(t, logs.storage.Purge(time.Now())) }
		ended, small, large := newRef(), newRef(), newRef()
		write(t, logs, ended, start, "a", "b")
		require.NoError(t, logs.storage.Expire(ended, time.Now().Add(time.Hour)))
		write(t, logs, small, start, "a")
		write(t, logs, large, start, "a", "b", "c", "d", "e")
		purge()
		assert.Equal(t, "<lost>", transcript(replay(t, logs, ended, "")))
		assert.Equal(t, "abcde", transcript(replay(t, logs, large, "")))

		write(t, logs, large, start, "f", "g")
		purge()
		write(t, logs, large, start, "h")
		purge()
		assert.Equal(t, "<lost>h", transcript(replay(t, logs, large, "")))
		assert.Equal(t, "a", transcript(replay(t, logs, small, "")))
		assert.EqualValues(t, 2+7, dropped)
	})
}

func TestALogOutlivesItsDelegationBySomeMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		logs := newLogs(t, memnet.NewStore(t, "b"), store.SideTask)
		ref, endsAt := newRef(), time.Now().Add(time.Hour)
		write(t, logs, ref, start, "abc")
		logs.Start(func(context.Context, Ref) (bool, error) { return time.Now().Before(endsAt), nil })
		time.Sleep(time.Hour + keepAfterEnd - time.Second)
		assert.Equal(t, "abc", transcript(replay(t, logs, ref, "")))
		time.Sleep(2 * sweepInterval)
		assert.Empty(t, replay(t, logs, ref, ""))
		assert.Zero(t, logs.storage.(*memory).used)
	})
}

func FuzzEventID(f *testing.F) {
	for _, id := range []string{"1.0.3", "0.0.0", "1.0.-1", "+1.0.3", "1.0.3x", "1.0", "7"} {
		f.Add(id)
	}
	f.Fuzz(func(t *testing.T, id string) {
		if position, ok := parseEventID(id); ok && id != "" {
			assert.Equal(t, id, eventID(position))
			assert.False(t, position.Before(start))
		}
	})
}
