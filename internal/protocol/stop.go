package protocol

// Stop is governance's order to end one delegation. Its sender and its delegate each get one, and carrying it out
// twice does no harm.
type Stop struct {
	// Seq rises with each order, even after governance's store is restored from a backup.
	Seq          int64  `json:"seq"`
	Originator   string `json:"originator,omitzero"`
	DelegationID ID     `json:"delegation_id,omitzero"`
	// Recheck marks an order that names no delegation. It asks the sidecar to send a dry-run VERIFY for each of its
	// open tasks, and to end those that are denied as SUSPENDED. This reaches work that a sender has recorded as ended
	// while its delegate still runs it.
	Recheck bool `json:"recheck,omitzero"`
	// AskAgain marks an order that stops nothing. It tells the sender of a delegation that waits for approval to repeat
	// its REQUEST, because the answer is no longer Wait.
	AskAgain bool `json:"ask_again,omitzero"`
	// Reason is written by governance. It holds no text of an operator's, since it travels up the chain.
	Reason string `json:"reason"`
}

// Sender returns the app that sent the stopped delegation. It is empty if the order is malformed, or if the chain in
// its id does not start with its originator.
func (s Stop) Sender() string {
	if s.DelegationID.Validate() != nil || !ValidName(s.Originator) {
		return ""
	}
	chain := s.DelegationID.Chain(s.Originator)
	if chain[0] != s.Originator {
		return ""
	}
	return chain.Sender()
}

// Cause is the error that the stopped delegation ends with.
func (s Stop) Cause() *Error { return Errorf(CodeCancelled, "%s", s.Reason).Bounded() }

// LeftDirectory is the error that work ends with when an app in its chain is removed from the directory.
func LeftDirectory(appID string) *Error {
	return Errorf(CodeCancelled, "%s was removed from the directory", appID)
}
