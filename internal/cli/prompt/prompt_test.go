package prompt

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
)

func TestOnlyTheRefusedFieldsAreAskedAgain(t *testing.T) {
	const schema = `{"required":["a/b"],"properties":{
		"a/b":{"type":"integer","description":"First\n\u001b[2JSecond"},"speed":{"enum":["slow","fast"]}}}`
	var screen strings.Builder
	terminal := NewTerminal(strings.NewReader("many\n1\n2\n"+"2\n"+"3\n\n"), &screen)
	sheet := NewSheet(protocol.Raw(schema))
	fill := func() string {
		answer, err := terminal.Fill(t.Context(), sheet)
		require.NoError(t, err)
		return string(answer)
	}
	assert.Equal(t, `{"a/b":1,"speed":"fast"}`, fill())
	assert.Contains(t, screen.String(), "  # First\n  # \\x1b[2JSecond\n  > a/b (whole number): ")
	assert.Contains(t, screen.String(), "    2) fast\n  > speed (one of these, optional): ")

	sheet.Reopen([]protocol.Detail{{Path: "/answer/a~1b"}})
	assert.Equal(t, `{"a/b":2,"speed":"fast"}`, fill())
	sheet.Reopen([]protocol.Detail{{Path: "/answer"}})
	assert.Equal(t, `{"a/b":3}`, fill())

	sheet.Reopen(nil)
	_, err := terminal.Fill(t.Context(), sheet)
	assert.ErrorIs(t, err, ErrNoAnswer)
}

func TestQuestionWithoutFieldsNeedsAYes(t *testing.T) {
	terminal := NewTerminal(strings.NewReader("\nno\nyes\n"), new(strings.Builder))
	sheet := NewSheet(protocol.Raw(`{"type":"object","properties":{}}`))
	_, err := terminal.Fill(t.Context(), sheet)
	require.ErrorIs(t, err, ErrNoAnswer)
	answer, err := terminal.Fill(t.Context(), sheet)
	require.NoError(t, err)
	assert.Equal(t, `{}`, string(answer))
}

func TestLineThatTheTerminalHasCutIsNotSent(t *testing.T) {
	var screen strings.Builder
	terminal := NewTerminal(strings.NewReader(strings.Repeat("x", maxLine-1)+"\n"), &screen)
	_, err := terminal.Fill(t.Context(), NewSheet(nil))
	require.ErrorIs(t, err, ErrNoAnswer)
	assert.Contains(t, screen.String(), "too long")
}

func TestNullIsNoAnswer(t *testing.T) {
	terminal := NewTerminal(strings.NewReader("null\n[null]\n"), new(strings.Builder))
	answer, err := terminal.Fill(t.Context(), NewSheet(protocol.Raw(`{}`)))
	require.NoError(t, err)
	assert.Equal(t, `[null]`, string(answer))
}
