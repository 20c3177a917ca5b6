package decision

import "context"

// Sweep runs the periodic sweep immediately.
func (s *Service) Sweep(ctx context.Context) { s.sweep(ctx) }
