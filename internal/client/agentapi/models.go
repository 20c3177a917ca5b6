package agentapi

import "imdp/internal/protocol"

// The base URLs of the metered model APIs, below the URL of the local listener. Each is as its vendor's SDKs take it.
const (
	PathOpenAI    = "/openai/v1"
	PathAnthropic = "/anthropic"
)

// MeteredUsage is what the model calls of a task have cost, over all its attempts.
type MeteredUsage struct {
	// TotalTokens and Models cover the calls that are over.
	TotalTokens int64            `json:"total_tokens"`
	Models      protocol.Metered `json:"models"`
	// Calls counts the calls that were charged, and ForfeitedCalls those of them that cost their reservation.
	Calls          int64 `json:"calls"`
	ForfeitedCalls int64 `json:"forfeited_calls"`
	CallsInFlight  int64 `json:"calls_in_flight"`
	// ReportOwed means that governance has not acknowledged these figures yet.
	ReportOwed bool `json:"report_owed"`
}
