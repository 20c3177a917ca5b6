package watch

import "time"

// readingLife is how long a reading of governance's clock is used. Each watch brings a new one.
const readingLife = time.Minute

// reading is what governance's clock showed at some moment after sent, which is a time of this process.
type reading struct{ shown, sent time.Time }

// GovernanceTime returns a time that governance's clock has not passed yet. It is ahead by at most the time that a
// watch took to arrive. It reports false if that clock has not been read lately.
func (s *Service) GovernanceTime() (time.Time, bool) {
	last := s.clock.Load()
	if last == nil || time.Since(last.sent) > readingLife {
		return time.Time{}, false
	}
	return last.shown.Add(time.Since(last.sent)), true
}
