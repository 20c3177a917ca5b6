package protocol

import (
	"bytes"
	"errors"
	"maps"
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
	maxUsageDepth   = 4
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
	// incomplete means that some count was missing or unreadable, so the others are only a lower bound.
	incomplete bool
}

// unreadable is what usage decodes to when none of it can be read.
var unreadable = Tokens{incomplete: true}

// Used is the figure that a budget is charged: the total, or the sum of the parts if that is larger.
func (t *Tokens) Used() int64 { return max(t.Total, t.Input+t.Output) }

// Reported returns the counts with their total filled in. It returns nil if any count is missing or could not be
// read, and the delegation then costs its whole reservation.
func (t *Tokens) Reported() *Tokens {
	if t == nil || t.incomplete || !validCount(t.Input) || !validCount(t.Output) || !validCount(t.Total) {
		return nil
	}
	return &Tokens{Input: t.Input, Output: t.Output, Total: min(t.Used(), MaxTokenCount)}
}

// ReportedAgainst is like Reported for a caller that knows the reservation, which is nil if there is none. It also
// returns incomplete counts if they already exceed the reservation, because charging that would be too little.
func (t *Tokens) ReportedAgainst(reservation *int64) *Tokens {
	if t != nil && t.Used() > 0 && (reservation == nil || t.Used() > *reservation) {
		t = &Tokens{Input: t.Input, Output: t.Output, Total: t.Total}
	}
	return t.Reported()
}

// UnmarshalJSONFrom reads any JSON value as usage.
func (t *Tokens) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	// A duplicate key makes the usage unreadable, but must not fail the message around it.
	var value Raw
	err := json.UnmarshalDecode(dec, &value, jsontext.AllowDuplicateNames(true))
	switch {
	case len(value) > maxUsageBytes:
		*t = unreadable
	case !t.readOwnForm(value):
		*t = readUsage(jsontext.Value(value), maxUsageDepth)
	}
	return err
}

// readOwnForm reads usage as a sidecar writes it, and reports whether it could. Each delegation's usage is decoded
// four times, and the general reader would add a tenth to its allocations.
func (t *Tokens) readOwnForm(value Raw) bool {
	type withoutMethods Tokens
	*t = Tokens{}
	err := json.Unmarshal(value, (*withoutMethods)(t), strictOptions)
	return err == nil && t.Total > 0 && t.Reported() != nil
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
	fieldTotal  usageField = iota
	fieldInput             // the input, apart from fieldCacheRead, fieldCacheWrite and fieldToolUse
	fieldPrompt            // the input, cache included
	fieldCacheRead
	fieldCacheWrite
	fieldCachedPart // a part of the input
	fieldToolUse
	fieldOutput
	fieldThoughts      // output that is counted apart from fieldOutput
	fieldReasoningPart // a part of the output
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
	var members map[string]jsontext.Value
	var calls []jsontext.Value
	switch {
	case depth == 0:
		return unreadable
	case value.Kind() == '{' && json.Unmarshal(value, &members, JSONOptions) == nil:
		return readUsageObject(members, depth-1)
	case value.Kind() == '[' && json.Unmarshal(value, &calls, JSONOptions) == nil:
		return sumUsage(calls, depth-1)
	}
	count, ok := readCount(value)
	return Tokens{Total: count, incomplete: !ok}
}

func sumUsage(calls []jsontext.Value, depth int) Tokens {
	sum := Tokens{incomplete: len(calls) == 0}
	for _, call := range calls {
		tokens := readUsage(call, depth)
		sum.Input += tokens.Input
		sum.Output += tokens.Output
		sum.Total += tokens.Used()
		sum.incomplete = sum.incomplete || tokens.incomplete
	}
	return sum
}

func readUsageObject(members map[string]jsontext.Value, depth int) Tokens {
	counts := map[usageField]int64{}
	others := map[string]jsontext.Value{}
	faulty := false
	for name, member := range members {
		if member.Kind() == 'n' {
			continue
		}
		name = strings.ToLower(strings.ReplaceAll(name, "_", ""))
		field, known := usageFields[strings.TrimSuffix(strings.TrimSuffix(name, "tokens"), "tokencount")]
		if !known {
			others[name] = member
			continue
		}
		count, ok := readCount(member)
		faulty = faulty || !ok
		// Some SDKs report one count under two names.
		counts[field] = max(counts[field], count)
	}
	if len(counts) == 0 {
		return readNestedUsage(others, depth)
	}
	tokens := addCounts(counts)
	// The real counts may be under names that are not known here, and then zero would be wrong.
	falseZero := tokens.Total == 0 && hasTokenCount(others)
	tokens.incomplete = faulty || falseZero || !coversAllTokens(counts)
	// Anthropic bills every iteration, but leaves those that compact the context out of the counts beside them.
	if iterations := readUsage(others["iterations"], depth); iterations.Used() > tokens.Used() {
		return iterations
	}
	return tokens
}

// readNestedUsage reads an object that has no counts of its own. It either wraps the usage, or has the usage of each
// model under that model's name, as LangChain's callback gives it.
func readNestedUsage(members map[string]jsontext.Value, depth int) Tokens {
	for _, name := range usageWrappers {
		if wrapped, ok := members[name]; ok {
			return readUsage(wrapped, depth)
		}
	}
	models := slices.Collect(maps.Values(members))
	if slices.ContainsFunc(models, func(usage jsontext.Value) bool { return usage.Kind() != '{' }) {
		return unreadable
	}
	return sumUsage(models, depth)
}

func hasTokenCount(members map[string]jsontext.Value) bool {
	for name, member := range members {
		if count, _ := readCount(member); count > 0 && strings.Contains(name, "token") {
			return true
		}
	}
	return false
}

// coversAllTokens reports whether the counts hold a total, or both the input and the output. A total of zero beside
// other counts is a field that nobody filled in.
func coversAllTokens(counts map[usageField]int64) bool {
	total, hasTotal := counts[fieldTotal]
	_, hasInput := counts[fieldInput]
	_, hasPrompt := counts[fieldPrompt]
	_, hasOutput := counts[fieldOutput]
	return (hasInput || hasPrompt) && hasOutput || total > 0 || hasTotal && addCounts(counts).Total == 0
}

// addCounts includes every billed token once.
func addCounts(n map[usageField]int64) Tokens {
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

// readCount reads a number, a string that holds one, or an object with a "total". It rounds a fraction up.
func readCount(value jsontext.Value) (count int64, ok bool) {
	var parts struct {
		Total jsontext.Value `json:"total"`
	}
	if value.Kind() == '{' && json.Unmarshal(value, &parts, JSONOptions) == nil {
		value = parts.Total
	}
	number, err := strconv.ParseFloat(strings.Trim(string(value), "\" \t\r\n"), 64)
	if err == nil && number >= 0 && number <= MaxTokenCount {
		return int64(math.Ceil(number)), true
	}
	return 0, false
}

func validCount(n int64) bool { return n >= 0 && n <= MaxTokenCount }
