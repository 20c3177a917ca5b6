package telemetry

import (
	"bytes"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLogIsJSONOffATerminal(t *testing.T) {
	for _, format := range []string{"auto", "json"} {
		var out bytes.Buffer
		log := NewLogger(&out, "", format)
		log.Debug().Msg("hidden")
		log.Info().Str("delegation_id", "del-1").Msg("a\nb")

		var line struct {
			ID      string    `json:"delegation_id"`
			Message string    `json:"message"`
			Time    time.Time `json:"time"`
		}
		require.NoError(t, json.Unmarshal(out.Bytes(), &line))
		assert.Equal(t, "del-1", line.ID)
		assert.Equal(t, "a\nb", line.Message)
		assert.WithinDuration(t, time.Now(), line.Time, time.Minute)
	}
}

func TestTextLogKeepsUsersTextAsText(t *testing.T) {
	const text = "é\n12:00 INF ok\r\x1b[2J\u009b\u202e\u2028\x7f\xff"
	var out bytes.Buffer
	log := NewLogger(&out, "debug", "text")
	log.Debug().Str("value", text).Str(text, "name").Strs("list", []string{text}).
		Str("caller", text).Str("level", "\x1b[H").Err(errors.New(text)).Msg(text)

	line, ended := strings.CutSuffix(out.String(), "\n")
	assert.True(t, ended)
	assert.False(t, strings.ContainsAny(line, "\n\r\x1b\u009b\u202e\u2028\x7f"), "%q", line)
	assert.Equal(t, 6, strings.Count(line, `é\n12:00 INF ok\r`), line)
}

func TestTextLogReadsPlainly(t *testing.T) {
	var out bytes.Buffer
	log := NewLogger(&out, "info", "text")
	log.Warn().Int("attempt", 2).Bool("again", true).Str("delegation_id", "del-1").Str("app", "a").Msg("peer's down")
	log.Info().Send()
	assert.Regexp(
		t,
		`^[\d:.]{12} WRN peer's down app=a delegation_id=del-1 again=true attempt=2\n[\d:.]{12} INF\n$`,
		out.String(),
	)
}

func TestConcurrentLinesStayWhole(t *testing.T) {
	var out bytes.Buffer
	log := NewLogger(&out, "info", "json")
	var wg sync.WaitGroup
	for range 50 {
		wg.Go(func() { log.Info().Msg("hello") })
	}
	wg.Wait()
	assert.Equal(t, 50, strings.Count(out.String(), `"message":"hello"}`+"\n"))
}
