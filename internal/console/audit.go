package console

import (
	"net/http"
	"slices"

	"imdp/internal/audit"
	"imdp/internal/ledger"
)

const latestEntries = 20

type auditView struct {
	Head  audit.Head
	Check progress
	// Whole is set once the check has reached the head as it then was.
	Whole  bool
	Share  percent
	Policy string
	Latest []entry
}

func (c *Console) audit(v *visit) (any, error) {
	check := c.checker.look()
	head, err := c.opts.Ledger.Head(v.ctx)
	if err != nil {
		return nil, err
	}
	page, err := c.opts.Ledger.Audit(v.ctx, ledger.AuditQuery{After: head.Seq - latestEntries, Limit: latestEntries})
	view := auditView{
		Head: head, Check: check, Whole: check.Good.Seq > 0 && check.Good == check.Head,
		Share: share(check.Good.Seq, head.Seq), Policy: c.opts.Policy().SHA256,
	}
	for _, e := range slices.Backward(page.Entries) {
		view.Latest = append(view.Latest, entryOf(e))
	}
	v.Live = true
	return view, err
}

func (c *Console) recheck(w http.ResponseWriter, r *http.Request) {
	c.checker.restart()
	http.Redirect(w, r, link("audit"), http.StatusSeeOther)
}
