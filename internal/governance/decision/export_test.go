package decision

import "context"

// Sweep does at once what the service does every minute.
func (s *Service) Sweep(ctx context.Context) { s.sweep(ctx) }
