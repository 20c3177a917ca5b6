package yamlfile_test

import (
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/platform/yamlfile"
)

func TestFromJSONWritesBlocksWithShortListsOnOneLine(t *testing.T) {
	text := yamlfile.FromJSON([]byte(`[{"type":["string","null"],"properties":{"n":{"maximum":1.10}}}]`))
	assert.Equal(t, "- type: [string, \"null\"]\n  properties:\n    n:\n      maximum: 1.10\n", text)
}

func FuzzFromJSONReadsBackTheSame(f *testing.F) {
	f.Add(`{"big":9007199254740993,"huge":1e999,"text":"1e999","on":"yes","none":null,"empty":[{},[],""]}`)
	f.Add(`{"<<":{"a":1},"null":"~","lines":"a\n b\r\n","hidden":"\u202e\u001b[2J\u00a0","face":"\ud83d\ude00"}`)
	f.Add(`["# no comment","a: b","- c","*d","&e","!f","0x10","007","1_0","2027-01-04","a,b","[c]"," "]`)
	f.Fuzz(func(t *testing.T, value string) {
		if !jsontext.Value(value).IsValid() || len(value) > 200 {
			t.Skip()
		}
		want := jsontext.Value(`{"value":` + value + `}`)
		require.NoError(t, want.Format(jsontext.Multiline(false)))
		file, err := yamlfile.Parse("f.yaml", []byte(yamlfile.FromJSON(want)))
		require.NoError(t, err)
		assert.Equal(t, string(want), string(file.Root().JSON()))
		assert.NoError(t, file.Err())
	})
}
