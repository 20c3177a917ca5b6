package protocol

import "time"

// GrantLife is how long after its ALLOW a grant may start work.
const GrantLife = 2 * time.Second

// Grant is governance's word to a delegate that it may start a root delegation before it sends the VERIFY. The sender
// gets it, sealed, with the ALLOW, and passes it on with the DELEGATE; see package signing.
type Grant struct {
	// IssuedAt is in Unix milliseconds, on governance's clock.
	IssuedAt int64 `json:"issued_at"`
	// TimeoutSeconds is the most time that the work may be given.
	TimeoutSeconds int `json:"timeout_seconds"`
	// Governance is what the VERIFY would be answered.
	Governance Governance `json:"governance"`
}
