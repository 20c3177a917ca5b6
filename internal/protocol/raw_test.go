package protocol

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestCutMember(t *testing.T) {
	for object, want := range map[string][2]string{
		`{"k":1}`:                     {`{}`, `1`},
		`{ "k" : {"a":1} , "b":1.10}`: {`{ "b":1.10}`, `{"a":1}`},
		`{"a":"\ud800", "k":2,"b":3}`: {`{"a":"\ud800","b":3}`, `2`},
		`{"a":1,"\u006b":2}`:          {`{"a":1}`, `2`},
		`{"a":{"k":1}}`:               {`{"a":{"k":1}}`, ``},
	} {
		rest, value := Raw(object).CutMember("k")
		assert.Equal(t, want, [2]string{string(rest), string(value)})
	}
}
