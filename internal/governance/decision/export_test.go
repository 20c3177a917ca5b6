package decision

import "context"

// Sweep runs the periodic work immediately.
func (s *Service) Sweep(ctx context.Context) {
	s.sweep(ctx)
	s.followUpActions(ctx)
}
