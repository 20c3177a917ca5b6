package a2a

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

func TestAFirstChunkIsOutputUnlessItsTaskEndsAtOnce(t *testing.T) {
	type update struct {
		text           string
		appends, isEnd bool
		pause          time.Duration
	}
	const slow = 2 * firstChunkWait
	for name, c := range map[string]struct {
		updates []update
		want    string
	}{
		"a whole artifact":     {[]update{{text: "a"}}, ""},
		"a last chunk":         {[]update{{text: "a", isEnd: true, pause: slow}}, ""},
		"a slow agent":         {[]update{{text: "a", pause: slow}}, "a"},
		"a slow second chunk":  {[]update{{text: "a", pause: slow}, {text: "b", appends: true}}, "a|b"},
		"a quick second chunk": {[]update{{text: "a"}, {text: "b", appends: true, pause: slow}}, "a|b"},
		"the text so far":      {[]update{{text: "a"}, {text: "ab", pause: slow}, {text: "abc"}}, "a|b|c"},
		"a final copy":         {[]update{{text: "a", appends: true}, {text: "a", isEnd: true}}, "a"},
		"a final rewrite":      {[]update{{text: "a", appends: true}, {text: "xyz", isEnd: true}}, "a"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var pieces []string
			task := &task{
				maxSize:  1 << 20,
				streamed: output{write: func(text string) { pieces = append(pieces, text) }},
			}
			for _, u := range c.updates {
				artifact := &wireArtifact{ID: "1", Parts: protocol.Raw(`[{"text":"` + u.text + `"}]`)}
				require.NoError(t, task.apply(&object{Artifact: artifact, Append: u.appends, LastChunk: u.isEnd}, 100))
				time.Sleep(u.pause)
			}
			task.streamed.dropHeld()
			time.Sleep(slow)
			assert.Equal(t, c.want, strings.Join(pieces, "|"), name)
		})
	}
}
