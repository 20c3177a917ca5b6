package watch

import "imdp/internal/protocol"

// usePolicy puts a part of the policy in force. Nil means that the rules are not known.
func (s *Service) usePolicy(part *protocol.PolicyPart) {
	s.policyDigest = digestOf(part)
	s.opts.SetPolicy(part)
	if part != nil && part.TooLarge {
		s.opts.Log.Warn().Msg("this app's part of the policy is too large to be sent, so its lists leave nothing out")
	}
}

// takePolicy uses and stores a part of the policy, unless it is the one in force, and reports whether it did.
func (s *Service) takePolicy(part *protocol.PolicyPart) (changed bool) {
	if digestOf(part) == s.policyDigest {
		return false
	}
	s.opts.Store.KeepPolicy(part)
	s.usePolicy(part)
	return true
}

func digestOf(part *protocol.PolicyPart) string {
	if part == nil {
		return ""
	}
	// A digest that governance would refuse must not end the watch.
	return protocol.Label(part.Digest)
}
