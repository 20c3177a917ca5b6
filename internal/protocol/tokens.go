package protocol

import (
	"bytes"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// MaxTokenCount keeps every sum of token counts far inside 64 bits.
const MaxTokenCount = 1_000_000_000_000

// These limits bound the work of reading one report of usage.
const (
	maxUsageBytes   = 256 << 10
	maxUsageDepth   = 3
	maxUsageRepairs = 4
)

// Tokens counts the model tokens that a task used.
//
// It decodes from usage as model providers and their SDKs report it. Decoding never fails, because a fault in the
// usage must not lose the result beside it. Call Reported on a value that another party wrote.
type Tokens struct {
	Input  int64 `json:"input_tokens"`
	Output int64 `json:"output_tokens"`
	Total  int64 `json:"total_tokens"`
}

// unreadable is what usage decodes to when it cannot be read. It fails Validate.
var unreadable = Tokens{Total: -1}

// Used is the figure that a budget is charged: the total, or the sum of the parts if that is larger.
func (t *Tokens) Used() int64 { return max(t.Total, t.Input+t.Output) }

// Validate checks the counts. Nil, which reports no usage, is valid.
func (t *Tokens) Validate() *Error {
	valid := t == nil || validCount(t.Input) && validCount(t.Output) && validCount(t.Total)
	return Require(valid, "/tokens", "must hold counts from 0 to 1000000000000")
}

// Reported returns the counts with their total filled in. It returns nil if they are absent or could not be read,
// and the delegation then costs its whole reservation.
func (t *Tokens) Reported() *Tokens {
	if t == nil || t.Validate() != nil {
		return nil
	}
	return &Tokens{Input: t.Input, Output: t.Output, Total: min(t.Used(), MaxTokenCount)}
}

// ReadTokens reads a JSON value as usage. It returns nil if the value cannot be read.
func ReadTokens(value []byte) *Tokens {
	tokens := readUsage(value, maxUsageDepth)
	return tokens.Reported()
}

// UnmarshalJSONFrom reads any JSON value as usage.
func (t *Tokens) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	// A duplicate key makes the usage unreadable, but must not fail the message around it.
	var value Raw
	err := json.UnmarshalDecode(dec, &value, jsontext.AllowDuplicateNames(true))
	*t = readUsage(jsontext.Value(value), maxUsageDepth)
	return err
}

// quoteNonFiniteUsage handles NaN and Infinity, which Python writes although they are not JSON. If err is a syntax
// error at one of them under "tokens", it returns a copy of the message with that word in quotes, and otherwise nil.
func quoteNonFiniteUsage(message []byte, err error) []byte {
	syntax, ok := errors.AsType[*jsontext.SyntacticError](err)
	if !ok || !jsontext.Pointer("/tokens").Contains(syntax.JSONPointer) {
		return nil
	}
	before := bytes.TrimSuffix(message[:syntax.ByteOffset], []byte("-"))
	for _, word := range []string{"NaN", "Infinity", "-Infinity"} {
		if after, found := bytes.CutPrefix(message[len(before):], []byte(word)); found {
			return slices.Concat(before, []byte(strconv.Quote(word)), after)
		}
	}
	return nil
}

// usageField is the meaning of one member of a usage object.
type usageField int

const (
	fieldUnknown usageField = iota
	fieldTotal
	fieldInput  // the input, apart from fieldCacheRead, fieldCacheWrite and fieldToolUse
	fieldPrompt // the input, cache included
	fieldCacheRead
	fieldCacheWrite
	fieldCachedPart // a part of the input
	fieldToolUse
	fieldOutput
	fieldThoughts      // output that is counted apart from fieldOutput
	fieldReasoningPart // a part of the output
	fieldCount
)

// usageFields lists the known names in lower case, without underscores and without the ending "tokens" or
// "token count". Nested details, such as OpenAI's prompt_tokens_details, only break down these counts.
var usageFields = map[string]usageField{
	"total": fieldTotal,
	// Anthropic, Bedrock, OpenAI Responses, LangChain, the Vercel AI SDK
	"input": fieldInput, "output": fieldOutput,
	"cachereadinput": fieldCacheRead, "cachecreationinput": fieldCacheWrite, "cachewriteinput": fieldCacheWrite,
	"cachedinput": fieldCachedPart, "reasoning": fieldReasoningPart, "generation": fieldOutput,
	// OpenAI Chat Completions, and the gateways that imitate it
	"prompt": fieldPrompt, "completion": fieldOutput,
	// Google Gemini
	"candidates": fieldOutput, "response": fieldOutput, "thoughts": fieldThoughts, "tooluseprompt": fieldToolUse,
	"totalinput": fieldPrompt, "totaloutput": fieldOutput, "totalthought": fieldThoughts, "totaltooluse": fieldToolUse,
	// Pydantic AI
	"request": fieldPrompt, "cacheread": fieldCachedPart,
	// Ollama
	"promptevalcount": fieldPrompt, "evalcount": fieldOutput,
}

// usageWrappers are the members under which SDKs put a usage object, in order of preference.
var usageWrappers = []string{"billedunits", "totalusage", "usage", "usagemetadata", "tokenusage"}

// readUsage reads a count, an object of counts, or a list of those with one entry for each model call.
func readUsage(value jsontext.Value, depth int) Tokens {
	if len(value) > maxUsageBytes || depth == 0 {
		return unreadable
	}
	switch value.Kind() {
	case '{':
		return readUsageObject(value, depth)
	case '[':
		return readUsageList(value, depth)
	}
	return Tokens{Total: readCount(value)}
}

func readUsageList(value jsontext.Value, depth int) Tokens {
	var calls []jsontext.Value
	if json.Unmarshal(value, &calls, JSONOptions) != nil || len(calls) == 0 {
		return unreadable
	}
	var sum Tokens
	for _, call := range calls {
		tokens := readUsage(call, depth-1)
		if tokens.Validate() != nil {
			return unreadable
		}
		sum.Input += tokens.Input
		sum.Output += tokens.Output
		sum.Total += tokens.Used()
	}
	return sum
}

func readUsageObject(value jsontext.Value, depth int) Tokens {
	var members map[string]jsontext.Value
	if json.Unmarshal(value, &members, JSONOptions) != nil {
		return unreadable
	}
	var counts [fieldCount]int64
	var known bool
	others := map[string]jsontext.Value{}
	for name, member := range members {
		name = strings.ToLower(strings.ReplaceAll(name, "_", ""))
		field := usageFields[strings.TrimSuffix(strings.TrimSuffix(name, "tokens"), "tokencount")]
		if member.Kind() == 'n' {
			continue
		}
		count := readCount(member)
		switch {
		case field == fieldUnknown:
			others[name] = member
			if !strings.Contains(name, "token") {
				continue
			}
		case count < 0:
			return unreadable
		default:
			known = true
		}
		// Some SDKs report one count under two names.
		counts[field] = max(counts[field], count)
	}
	if !known {
		for _, name := range usageWrappers {
			if wrapped, ok := others[name]; ok {
				return readUsage(wrapped, depth-1)
			}
		}
		return unreadable
	}
	tokens := addCounts(counts)
	if tokens.Total == 0 && counts[fieldUnknown] > 0 {
		// The real counts are under names that are not known here, so zero would be wrong.
		return unreadable
	}
	return tokens
}

// addCounts includes every billed token once.
func addCounts(n [fieldCount]int64) Tokens {
	input := max(n[fieldInput]+n[fieldCacheRead]+n[fieldCacheWrite], n[fieldPrompt])
	output := n[fieldOutput]
	// A "part" that is larger than its whole was counted separately, as some providers do.
	if n[fieldPrompt] > 0 && n[fieldInput] == 0 && input > n[fieldPrompt] {
		input += n[fieldPrompt]
	}
	if n[fieldCachedPart] > input {
		input += n[fieldCachedPart]
	}
	if n[fieldReasoningPart] > output {
		output += n[fieldReasoningPart]
	}
	input += n[fieldToolUse]
	// If the total adds up without the thoughts, the output includes them already.
	if n[fieldTotal] != input+output || n[fieldThoughts] > output {
		output += n[fieldThoughts]
	}
	return Tokens{Input: input, Output: output, Total: max(n[fieldTotal], min(input+output, MaxTokenCount))}
}

// readCount reads a number, a string that holds one, or an object with a "total". It rounds a fraction up, and
// returns -1 for anything that is not a valid count.
func readCount(value jsontext.Value) int64 {
	if value.Kind() == '{' {
		var parts struct {
			Total jsontext.Value `json:"total"`
		}
		if json.Unmarshal(value, &parts, JSONOptions) != nil {
			return -1
		}
		value = parts.Total
	}
	count, err := strconv.ParseFloat(strings.Trim(string(value), "\" \t\r\n"), 64)
	if err == nil && count >= 0 && count <= MaxTokenCount {
		return int64(math.Ceil(count))
	}
	return -1
}

func validCount(n int64) bool { return n >= 0 && n <= MaxTokenCount }
