package console

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/platform/async"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

const (
	// checkStep is how many entries one step verifies.
	checkStep = 500
	// checkRest is the pause after a step, as a multiple of the step's duration. It leaves most of a core to decisions.
	checkRest = 2
	// watchTime is how long checking continues after the audit page was last requested.
	watchTime = time.Minute
	// checkWait is how long the page waits for a step. One step is enough for a short log or a few new entries.
	checkWait = 50 * time.Millisecond
	never     = time.Duration(math.MaxInt64)
)

// progress is how far this process has verified the audit log. Each entry is read only once, so the page
// shows when the check began and when it last advanced.
type progress struct {
	// Good is the last entry that was verified.
	Good audit.Head
	// Head is the log's head as of the last step.
	Head         audit.Head
	Began, Moved time.Time
	// Broken says what is wrong after Good. Checking ends there.
	Broken string
	// Trouble says why the last step could not read the log.
	Trouble string
}

// checker verifies the log in the background, while somebody has the audit page open.
type checker struct {
	opts  Options
	group *async.Group
	wake  async.Signal

	mu        sync.Mutex
	progress  *progress
	watchedAt time.Time
	// stepped is closed and replaced after each step.
	stepped chan struct{}
}

func newChecker(opts Options) *checker {
	c := &checker{
		opts:     opts,
		group:    async.NewGroup(),
		wake:     async.NewSignal(),
		progress: &progress{},
		stepped:  make(chan struct{}),
	}
	c.group.Loop(c.wake, c.step)
	return c
}

// watch keeps the check running for watchTime, and returns its progress.
func (c *checker) watch() progress {
	c.mu.Lock()
	c.watchedAt = c.opts.Clock()
	stepped := c.stepped
	c.mu.Unlock()
	c.wake.Raise()
	select {
	case <-stepped:
	case <-time.After(checkWait):
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return *c.progress
}

// restart forgets what was checked.
func (c *checker) restart() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.progress = &progress{}
}

func (c *checker) step(ctx context.Context) time.Duration {
	c.mu.Lock()
	before := c.progress
	watched := c.opts.Clock().Sub(c.watchedAt) < watchTime
	c.mu.Unlock()
	if !watched || before.Broken != "" {
		return never
	}
	start := time.Now()
	after := c.advance(ctx, *before)

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.progress != before { // The check was restarted during this step.
		return 0
	}
	c.progress = &after
	close(c.stepped)
	c.stepped = make(chan struct{})
	if after.Good == after.Head || after.Trouble != "" {
		return never
	}
	return checkRest * time.Since(start)
}

func (c *checker) advance(ctx context.Context, p progress) progress {
	page, err := c.opts.Ledger.Audit(ctx, ledger.AuditQuery{After: p.Good.Seq, Limit: checkStep})
	if err != nil {
		p.Trouble = httpx.Public(&c.opts.Log, err).Message
		return p
	}
	verifier := audit.Verifier{Head: p.Good}
	if err := verifyPage(&verifier, page); err != nil {
		p.Broken = err.Error()
		c.opts.Log.Error().Err(err).Msg("the audit log does not verify")
	}
	if p.Began.IsZero() {
		p.Began = c.opts.Clock()
	}
	if p.Good != verifier.Head {
		p.Moved = c.opts.Clock()
	}
	p.Good = verifier.Head
	p.Head = page.Head
	p.Trouble = ""
	return p
}

func verifyPage(verifier *audit.Verifier, page audit.Page[audit.Entry]) error {
	for i := range page.Entries {
		if err := verifier.Check(protocol.Marshal(&page.Entries[i])); err != nil {
			return err
		}
	}
	switch good := verifier.Head; {
	case page.Next != 0 || good == page.Head:
		return nil
	case good.Seq < page.Head.Seq:
		return fmt.Errorf("entry %d is missing: the log ends before its head, entry %d", good.Seq+1, page.Head.Seq)
	}
	return errors.New("the head is not the last entry that was checked: the log was cut off, rewritten or restored " +
		"from a backup")
}
