package protocol

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestANumberIsExactHoweverItIsWritten(t *testing.T) {
	for want, spellings := range map[Number][]string{
		{IsInt: true, Int: 12}:        {"12", "12.0", "1.2e1", "120E-1"},
		{IsInt: true}:                 {"0", "-0", "0.0", "-0.0"},
		{Float: -0.25}:                {"-0.25", "-0.250", "-25e-2"},
		{Float: 0.30000000000000004}:  {"0.30000000000000004", "3.0000000000000004e-1"},
		{Float: 10000000000000000000}: {"10000000000000000000", "1e19"},
	} {
		for _, text := range spellings {
			number, exact := ParseNumber(text)
			assert.True(t, exact, text)
			assert.Equal(t, want, number, text)
		}
	}
	for _, text := range []string{"0.10000000000000001", "9223372036854775809", "1.5e999", "1.5e-999"} {
		_, exact := ParseNumber(text)
		assert.False(t, exact, text)
	}
}
