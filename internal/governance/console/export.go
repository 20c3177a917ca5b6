package console

import (
	"bytes"
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"time"

	"imdp/internal/governance/api"
	"imdp/internal/governance/ledger"
	"imdp/internal/platform/httpx"
)

// exportPage is a download, and has no template.
var exportPage = page{Name: "usage.csv", params: []string{"originator", "period", "until", "by"}}

// Export returns the address of the CSV for the visit's filters and a dimension.
func (v *visit) Export(by ledger.Dimension) string {
	return link(exportPage.Name, "by", string(by),
		"originator", v.Query.Get("originator"), "period", v.Query.Get("period"), "until", v.Query.Get("until"))
}

func (c *Console) exportUsage(w http.ResponseWriter, r *http.Request) {
	usage, err := c.usageToExport(r)
	if err != nil {
		c.fail(w, r, err)
		return
	}
	// Without the byte order mark, Excel does not read the file as UTF-8.
	body := bytes.NewBufferString("\ufeff")
	api.WriteCSV(body, &usage)
	w.Header().Set("Content-Disposition", fmt.Sprintf(`attachment; filename="usage-by-%s-from-%s.csv"`,
		strings.ReplaceAll(string(usage.By), ":", "-"), usage.Since.Format(time.DateOnly)))
	httpx.Answer{Status: http.StatusOK, Type: "text/csv; charset=utf-8", Body: body.Bytes()}.Send(w)
}

// usageToExport returns every group, where the page shows only the largest.
func (c *Console) usageToExport(r *http.Request) (ledger.Usage, error) {
	v, err := c.newVisit(r, exportPage)
	if err != nil {
		return ledger.Usage{}, err
	}
	p, err := v.period()
	if err != nil {
		return ledger.Usage{}, err
	}
	filter := ledger.Filter{Originator: v.Query.Get("originator"), Since: p.Since, Until: p.Until}
	return c.opts.Ledger.WholeUsage(v.ctx, cmp.Or(ledger.Dimension(v.Query.Get("by")), ledger.ByOriginator), filter)
}
