package webhook

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"imdp/internal/platform/notify"
)

const (
	// overdueAfter is how long a notification may be owed before operators are told.
	overdueAfter = time.Minute
	// showLossFor is how long operators are told that notifications were given up.
	showLossFor = 24 * time.Hour
	minuteStamp = "2006-01-02 15:04 MST"
)

// problems holds what operators should know about the receivers. The backlogs come from the store, so every replica
// has them. The rest is what this process has seen.
type problems struct {
	mu       sync.Mutex
	backlogs []notify.Backlog
	// lastErrors and losses are keyed by lane.
	lastErrors map[string]error
	losses     map[string]loss
}

// loss sums up the notifications that were given up in one lane. At and reason are those of the latest.
type loss struct {
	count  int
	at     time.Time
	reason string
}

func newProblems() *problems {
	return &problems{lastErrors: map[string]error{}, losses: map[string]loss{}}
}

func (p *problems) noteTry(lane string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.lastErrors[lane] = err
}

func (p *problems) noteLoss(lane string, count int, reason string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.losses[lane] = loss{p.losses[lane].count + count, time.Now(), reason}
}

// noteSweep replaces the backlogs, and forgets old losses.
func (p *problems) noteSweep(backlogs []notify.Backlog) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.backlogs = backlogs
	for lane, lost := range p.losses {
		if time.Since(lost.at) > showLossFor {
			delete(p.losses, lane)
		}
	}
}

// Problems describes, in one line each, the notifications that are overdue or were given up. It covers the receivers
// of the config, and holds nothing of their URLs.
func (s *Sender) Problems() (lines []string) {
	p := s.problems
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, b := range p.backlogs {
		if r, known := s.receiver(b.Lane); known && s.opts.Queue.Now().Sub(b.Oldest) > overdueAfter {
			line := fmt.Sprintf("%s: %d undelivered, the oldest from %s",
				r.Name, b.Count, b.Oldest.UTC().Format(minuteStamp))
			if err := p.lastErrors[b.Lane]; err != nil {
				line += ": " + err.Error()
			}
			lines = append(lines, line)
		}
	}
	for lane, lost := range p.losses {
		if r, known := s.receiver(lane); known {
			lines = append(lines, fmt.Sprintf("%s: %d given up, the latest at %s: %s",
				r.Name, lost.count, lost.at.UTC().Format(minuteStamp), lost.reason))
		}
	}
	slices.Sort(lines)
	return lines
}
