package protocol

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
