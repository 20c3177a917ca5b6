package protocol

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"imdp/internal/test/kit/seeded"
)

func init() { seeded.Checks(1000) }

func codeOf(err *Error) Code {
	if err == nil {
		return ""
	}
	return err.Code
}

func TestCheckHop(t *testing.T) {
	for _, c := range []struct {
		chain    Chain
		delegate string
		want     Code
	}{
		{Chain{"a"}, "b", ""},
		{Chain{"a", "b"}, "c", ""},
		{Chain{"a"}, "a", CodeCircularDelegation},
		{Chain{"a", "b"}, "a", CodeCircularDelegation},
		{Chain{"a", "b"}, "b", CodeCircularDelegation},
		{Chain{"a", "a"}, "b", CodeCircularDelegation},
		{Chain{"a", "b", "c"}, "d", CodeMaxDepthExceeded},
		// Names are compared whole and exactly.
		{Chain{"billing-eu", "Billing"}, "billing", ""},
	} {
		assert.Equal(t, c.want, codeOf(c.chain.CheckHop(c.delegate)), "%s -> %s", c.chain, c.delegate)
	}
}

func TestIDsCarryTheChain(t *testing.T) {
	root := NewID(time.UnixMilli(1714900000000))
	assert.Regexp(t, `^del-1714900000000-[a-z2-7]{16}$`, root)
	child := root.Child(Chain{"a", "b"})
	third := child.Child(Chain{"a", "b", "c"})
	for id, chain := range map[ID]Chain{root: {"a"}, child: {"a", "b"}, third: {"a", "b", "c"}} {
		assert.Nil(t, id.Validate())
		assert.Equal(t, chain, id.Chain("a"))
		assert.Equal(t, root, id.Root())
	}
	for _, id := range []ID{"", "a b", "é", "r~x", "r~a~x", "r~a~~x", "r~a~b~", ID(strings.Repeat("x", 129))} {
		assert.NotNil(t, id.Validate(), id)
	}
}

// Whatever a sender claims, a receiver accepts only a hop that is at most two deep and meets no app twice.
func TestNoAcceptedHopIsCircularOrTooDeep(t *testing.T) {
	app := rapid.SampledFrom([]string{"a", "b", "c", "d"})
	accepted := 0
	rapid.Check(t, func(t *rapid.T) {
		chain := Chain(rapid.SliceOfN(app, 1, 3).Draw(t, "chain"))
		m := Delegate{
			DelegationID:    "root",
			Originator:      chain[0],
			Delegate:        app.Draw(t, "delegate"),
			DelegationDepth: len(chain),
		}
		if len(chain) > 1 {
			m.DelegationID = m.DelegationID.Child(chain)
		}
		sender, header := chain.Sender(), strconv.Itoa(len(chain))
		switch rapid.IntRange(0, 5).Draw(t, "lie") {
		case 0:
			m.DelegationDepth = rapid.IntRange(-1, 3).Draw(t, "depth")
			header = strconv.Itoa(m.DelegationDepth)
		case 1:
			sender = app.Draw(t, "sender")
		case 2:
			m.Originator = app.Draw(t, "originator")
		}
		if m.CheckChain(sender, m.Delegate, header) != nil {
			return
		}
		accepted++
		hops := append(slices.Clone(chain), m.Delegate)
		slices.Sort(hops)
		require.Len(t, slices.Compact(hops), len(chain)+1)
		require.LessOrEqual(t, len(chain), MaxDepth)
		require.Equal(t, len(chain), m.DelegationDepth)
		require.Equal(t, sender, m.DelegationID.Chain(m.Originator).Sender())
	})
	assert.Positive(t, accepted)
}

func FuzzDelegationID(f *testing.F) {
	for _, seed := range []string{"del-1-abc", "r~a~b~x", "r~a~b~c~x", "r~a~b~c~d~x", "~", "r~~~", "a b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		id := ID(text)
		if id.Validate() != nil {
			return
		}
		assert.NotContains(t, text, " ")
		assert.Nil(t, id.Root().Validate())
		chain := id.Chain("origin")
		require.NotEmpty(t, chain)
		for _, name := range chain {
			assert.True(t, ValidName(name))
		}
		if len(chain) > 1 {
			assert.Equal(t, chain, id.Child(chain).Chain("origin"))
		}
	})
}
