package protocol

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

// buyersToken has the claims {"sub":"buyer"}.
const buyersToken = UserToken("e30.eyJzdWIiOiJidXllciJ9.c2ln")

func TestAUserTokenIsSentButNeverPrinted(t *testing.T) {
	r := Request{UserToken: buyersToken}
	assert.Contains(t, string(Marshal(&r)), string(buyersToken))
	assert.NotContains(t, fmt.Sprintf("%v %+v %#v %s", r, r, r, buyersToken), string(buyersToken))
	assert.Equal(t, "buyer", buyersToken.ClaimedSubject())
}

func FuzzUserToken(f *testing.F) {
	f.Add(string(buyersToken))
	f.Add("Bearer " + string(buyersToken))
	f.Fuzz(func(t *testing.T, text string) {
		token := UserToken(text)
		assert.LessOrEqual(t, len(token.ClaimedSubject()), len(text))
		if token.Validate() == nil {
			assert.NotRegexp(t, `\s`, text)
		}
	})
}
