package console

import (
	"bytes"
	"html/template"
	"net/http"
	"sync"

	"github.com/dustin/go-humanize"

	"imdp/internal/platform/httpx"
	"imdp/internal/platform/plain"
	"imdp/internal/protocol"
)

var templates = sync.OnceValues(func() (*template.Template, error) {
	return template.New("").Funcs(template.FuncMap{
		"menu":     func() []page { return pages[:menuLength] },
		"statuses": func() []protocol.Status { return statuses },
		"reasons":  func() []protocol.ReasonCode { return protocol.ReasonCodes },
		"clip":     protocol.Clip,
		"fact":     plain.JSON,
		"tone":     approvalTone,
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
		v, err := c.newVisit(r, p)
		if err == nil {
			v.Data, err = p.load(c, v)
		}
		if err != nil {
			c.fail(w, r, err)
			return
		}
		v.Note = c.takeNote(w, r)
		c.render(w, http.StatusOK, v)
	}
}

// refuse returns a handler that shows an error.
func (c *Console) refuse(code protocol.Code, message string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { c.fail(w, r, protocol.Errorf(code, "%s", message)) }
}

func (c *Console) fail(w http.ResponseWriter, r *http.Request, err error) {
	public := httpx.Public(&c.opts.Log, err)
	status := httpx.StatusOf(public)
	errorPage := page{Name: "error", Title: http.StatusText(status), template: "error"}
	// If the store is failing, the first error is the one to show.
	v, _ := c.frame(r, errorPage)
	v.Data = public.Message
	c.render(w, status, v)
}

// render sends nothing until the page is complete, so that a failure halfway does not look like a short list.
func (c *Console) render(w http.ResponseWriter, status int, v *visit) {
	var body bytes.Buffer
	all, err := templates()
	if err == nil {
		err = all.ExecuteTemplate(&body, v.Page.template+".html", v)
	}
	if err != nil {
		c.opts.Log.Error().Err(err).Msg("cannot draw a console page")
		fault := protocol.Errorf(protocol.CodeUnavailable, "the page could not be drawn; the log says why")
		httpx.Failure(fault).Send(w)
		return
	}
	httpx.Answer{Status: status, Type: "text/html; charset=utf-8", Body: body.Bytes()}.Send(w)
}
