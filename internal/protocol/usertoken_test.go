package protocol

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
)

// annsToken has the claims {"sub":"ann"}.
const annsToken = UserToken("e30.eyJzdWIiOiJhbm4ifQ.c2ln")

func TestAUserTokenIsSentButNeverPrinted(t *testing.T) {
	r := Request{UserToken: annsToken}
	assert.Contains(t, string(Marshal(&r)), string(annsToken))
	assert.NotContains(t, fmt.Sprintf("%v %+v %#v %s", r, r, r, annsToken), string(annsToken))
	assert.Equal(t, "ann", annsToken.ClaimedSubject())
}

func FuzzUserToken(f *testing.F) {
	f.Add(string(annsToken))
	f.Add("Bearer " + string(annsToken))
	f.Fuzz(func(t *testing.T, text string) {
		token := UserToken(text)
		assert.LessOrEqual(t, len(token.ClaimedSubject()), len(text))
		if token.Validate() == nil {
			assert.NotRegexp(t, `\s`, text)
		}
	})
}
