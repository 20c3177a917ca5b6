package protocol

import (
	"slices"
	"strconv"
)

// TypeMeter is the message in which a delegate's sidecar tells governance what it has metered. It is answered with a
// Receipt.
const TypeMeter MessageType = "METER"

// PathMeter is the route of that message.
const PathMeter = "/aigp/v1/meter"

// The codes of a model call that gets no answer from a model.
const (
	// CodeBudgetExhausted refuses a call that does not fit in what is left of its task's max_tokens.
	CodeBudgetExhausted   Code = "BUDGET_EXHAUSTED"
	CodeModelNotAllowed   Code = "MODEL_NOT_ALLOWED"
	CodeFeatureNotAllowed Code = "FEATURE_NOT_ALLOWED"
	CodeProviderFailed    Code = "PROVIDER_FAILED"
)

// MaxMeteredModels is the most entries in a Metered.
const MaxMeteredModels = 32

// ModelUsage counts the tokens of calls to one model. No token is in two of the counts.
type ModelUsage struct {
	// Model is the policy's name for the model. It is empty for tokens whose model is not known.
	Model string `json:"model"`
	// Input is the input that was neither read from the provider's cache nor written to it.
	Input       int64 `json:"input_tokens,omitzero"`
	CachedInput int64 `json:"cached_input_tokens,omitzero"`
	CacheWrite  int64 `json:"cache_write_tokens,omitzero"`
	Output      int64 `json:"output_tokens,omitzero"`
}

// Total is the sum of the four counts.
func (u ModelUsage) Total() int64 { return u.Input + u.CachedInput + u.CacheWrite + u.Output }

// Metered is the usage of one task, with an entry for each model.
type Metered []ModelUsage

// Total is the sum of all counts, up to MaxTokenCount.
func (m Metered) Total() (total int64) {
	for _, u := range m {
		total += u.Total()
	}
	return min(total, MaxTokenCount)
}

// Tokens returns the usage in the form of a result, where the input includes the cache.
func (m Metered) Tokens() *Tokens {
	tokens := &Tokens{Total: m.Total()}
	for _, u := range m {
		tokens.Output = min(tokens.Output+u.Output, tokens.Total)
	}
	tokens.Input = tokens.Total - tokens.Output
	return tokens
}

// Plus returns a copy of m that includes u. The copy is valid if m is: counts stop at MaxTokenCount, and the last
// entry is kept for all the models that find no room.
func (m Metered) Plus(u ModelUsage) Metered {
	sameModel := func(other ModelUsage) bool { return other.Model == u.Model }
	full := len(m) >= MaxMeteredModels-1 && !slices.ContainsFunc(m, sameModel)
	if full || !ValidLabel(u.Model) {
		u.Model = ""
	}
	m = slices.Clone(m)
	if !slices.ContainsFunc(m, sameModel) {
		m = append(m, ModelUsage{Model: u.Model})
	}
	add := func(sum *int64, n int64) { *sum += min(max(n, 0), MaxTokenCount-*sum) }
	entry := &m[slices.IndexFunc(m, sameModel)]
	add(&entry.Input, u.Input)
	add(&entry.CachedInput, u.CachedInput)
	add(&entry.CacheWrite, u.CacheWrite)
	add(&entry.Output, u.Output)
	return m
}

// MeterReports is the body of METER.
type MeterReports struct {
	Envelope
	Reports []MeterReport `json:"reports"`
}

// MeterReport is the running total of one task's model calls. Its counts never fall, so of two reports the greater
// is the newer, and a repeat changes nothing.
type MeterReport struct {
	DelegationID ID `json:"delegation_id"`
	// AppID is the originator.
	AppID  string           `json:"app_id"`
	Models List[ModelUsage] `json:"models"`
	// Final says that the task has ended and has no call in flight.
	Final bool `json:"final,omitzero"`
}

// Validate checks the form of each field.
func (r *MeterReport) Validate() *Error {
	fault := First(
		r.DelegationID.Validate(),
		RequireName(r.AppID, "/app_id"),
		Require(len(r.Models) <= MaxMeteredModels, "/models", "may list at most 32 entries"),
	)
	for i := 0; fault == nil && i < len(r.Models); i++ {
		u, path := r.Models[i], "/models/"+strconv.Itoa(i)
		counted := validCount(u.Input) && validCount(u.CachedInput) && validCount(u.CacheWrite) && validCount(u.Output)
		repeated := slices.ContainsFunc(r.Models[:i], func(other ModelUsage) bool { return other.Model == u.Model })
		fault = First(
			RequireLabel(u.Model, path+"/model"),
			Require(!repeated, path+"/model", "is listed twice"),
			Require(counted, path, "must have counts from 0 to 1000000000000"),
		)
	}
	return fault
}
