package mcp

import (
	"bytes"
	"regexp"
	"slices"
)

// This file finds out which request a response answers when the response cannot be parsed, because it is too long or
// is not JSON. Without that, the task would wait until its deadline for an answer that has already come.

// edgeSize is how much of each end of a response is searched for its id.
const edgeSize = 256

var (
	// messageStart matches the start of a message, up to the key that tells a response from a request.
	messageStart = regexp.MustCompile(`\{\s*(?:"(?:jsonrpc|id)"\s*:\s*[\d".]+\s*,\s*)*"(result|error|method)"\s*:`)
	// responseID matches a response's own id, which can only be before its result or after it.
	responseID = regexp.MustCompile(`^\s*\{\s*(?:"jsonrpc"\s*:\s*"2\.0"\s*,\s*)?"id"\s*:\s*"?(\d+)` +
		`|[^\\]"id"\s*:\s*"?(\d+)"?\s*(?:,\s*"jsonrpc"\s*:\s*"2\.0"\s*)?\}\s*$`)
)

func looksLikeResponse(data []byte) bool {
	number, _ := findResponse(data)
	return number != 0
}

// findResponse looks for a response in a line, and returns the number of its request, or 0 if there is none.
// It also reports whether the line has other output before the response.
func findResponse(line []byte) (number int64, afterOtherOutput bool) {
	if !bytes.Contains(line, []byte(`"jsonrpc"`)) {
		return 0, false
	}
	at := messageStart.FindSubmatchIndex(line)
	if at == nil || string(line[at[2]:at[3]]) == "method" {
		return 0, false
	}
	response := line[at[0]:]
	edge := min(len(response), edgeSize)
	match := responseID.FindSubmatch(slices.Concat(response[:edge], response[len(response)-edge:]))
	if match == nil {
		return 0, false
	}
	return numberOf(slices.Concat(match[1], match[2])), len(bytes.TrimSpace(line[:at[0]])) > 0
}
