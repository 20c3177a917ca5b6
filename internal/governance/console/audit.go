package console

import (
	"net/http"
	"slices"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
)

const latestEntries = 20

type auditView struct {
	Head  audit.Head
	Check progress
	// Whole is set once the check has reached the present head.
	Whole  bool
	Share  percent
	Policy string
	Latest []entry
}

func (c *Console) audit(v *visit) (any, error) {
	head, err := c.opts.Ledger.Head(v.ctx)
	if err != nil {
		return nil, err
	}
	check := c.checker.watch()
	if check.Head.Seq > head.Seq {
		head = check.Head
	}
	page, err := c.opts.Ledger.Audit(v.ctx, ledger.AuditQuery{After: head.Seq - latestEntries, Limit: latestEntries})
	view := auditView{
		Head: head, Check: check, Whole: check.Good == head,
		Share: share(check.Good.Seq, head.Seq), Policy: c.opts.Service.Policy().SHA256,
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
