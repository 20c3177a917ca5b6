package console

import (
	"bytes"
	"html/template"
	"net/http"
	"sync"

	"github.com/dustin/go-humanize"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

var templates = sync.OnceValues(func() (*template.Template, error) {
	return template.New("").Funcs(template.FuncMap{
		"menu":     func() []page { return pages[:menuLength] },
		"link":     link,
		"number":   humanize.Comma,
		"short":    short,
		"count":    count,
		"duration": duration,
		"stamp":    stamp,
		"minute":   minute,
	}).ParseFS(files, "templates/*.html")
})

func (c *Console) serve(p page) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		v, err := newVisit(r, p, c.opts.Clock())
		if err == nil {
			v.Data, err = p.load(c, v)
		}
		if err != nil {
			c.fail(w, v, err)
			return
		}
		c.render(w, http.StatusOK, v)
	}
}

func (c *Console) fail(w http.ResponseWriter, v *visit, err error) {
	public := httpx.Public(&c.opts.Log, err)
	status := httpx.StatusOf(public)
	c.render(
		w,
		status,
		&visit{
			Page:     page{Name: "error", Title: http.StatusText(status), template: "error"},
			SignedIn: v.SignedIn,
			Data:     public.Message,
		},
	)
}

// render sends nothing until the page is whole, so that a failure cannot pass for a short list.
func (c *Console) render(w http.ResponseWriter, status int, v *visit) {
	var body bytes.Buffer
	all, err := templates()
	if err == nil {
		err = all.ExecuteTemplate(&body, v.Page.template+".html", v)
	}
	if err != nil {
		c.opts.Log.Error().Err(err).Msg("cannot draw a console page")
		httpx.Failure(protocol.Errorf(protocol.CodeUnavailable, "the page could not be drawn; the log says why")).
			Send(w)
		return
	}
	httpx.Answer{Status: status, Type: "text/html; charset=utf-8", Body: body.Bytes()}.Send(w)
}
