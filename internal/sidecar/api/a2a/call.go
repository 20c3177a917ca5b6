package a2a

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"strings"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-chi/chi/v5"

	"imdp/internal/protocol"
	"imdp/internal/sidecar/originator"
)

// maxEnvelope bounds a request apart from its message's parts, because the SDK decodes that several times.
const maxEnvelope = 256 << 10

// call is one HTTP request of one caller to one agent.
type call struct {
	server     *server
	originator *originator.Service
	caller     originator.Caller
	// delegate and capabilityID name the agent.
	delegate     string
	capabilityID string

	header   http.Header
	version  string
	isREST   bool
	response *response

	// parts and options are what a request to send a message holds beside what the SDK decodes. If they could not be
	// read, malformed says why.
	parts     protocol.Raw
	options   options
	malformed *protocol.Error
	// releaseBody ends the body's share of the listener's budget.
	releaseBody func()
}

// options are imdp's members of a request's metadata.
type options struct {
	TimeoutSeconds *float64           `json:"imdp/timeout_seconds"`
	UserID         string             `json:"imdp/user_id"`
	UserToken      protocol.UserToken `json:"imdp/user_token"`
}

func newCall(s *server, caller originator.Caller, w http.ResponseWriter, r *http.Request) *call {
	caller.Hold = s.Originator.NewHold()
	return &call{
		server:       s,
		originator:   s.Originator,
		caller:       caller,
		delegate:     chi.URLParam(r, "app"),
		capabilityID: chi.URLParam(r, "capability"),
		header:       r.Header,
		version:      cmp.Or(r.Header.Get(sdk.SvcParamVersion), r.URL.Query().Get(sdk.SvcParamVersion)),
		response:     &response{ResponseWriter: w, hold: caller.Hold},
	}
}

type callKey struct{}

// withCall uses the context because the SDK passes nothing else from a transport to its handler.
func withCall(ctx context.Context, c *call) context.Context {
	return context.WithValue(ctx, callKey{}, c)
}

func callOf(ctx context.Context) *call { return ctx.Value(callKey{}).(*call) }

// checkVersion accepts a request that names no version, although A2A takes that for 0.3. A real client of 0.3 fails
// anyway, because its methods and paths have other names.
func (c *call) checkVersion() error {
	if major, _, _ := strings.Cut(c.version, "."); major != "1" && c.version != "" {
		return sdk.NewError(sdk.ErrVersionNotSupported, "this agent speaks A2A "+string(sdk.Version))
	}
	return nil
}

// read takes the parts and the options from a body, and returns what is left for the SDK. A body that cannot be read
// goes to the SDK whole, so that it gets the error that its binding has for that.
func (c *call) read(body []byte) (envelope []byte, err error) {
	type sendRequest struct {
		Message struct {
			Parts protocol.Raw `json:"parts"`
		} `json:"message"`
		Options options `json:"metadata"`
	}
	var request struct {
		Params sendRequest `json:"params"`
	}
	body = bytes.TrimPrefix(body, []byte("\ufeff"))
	var into any = &request
	if c.isREST {
		into = &request.Params
	}
	if c.malformed = protocol.Unmarshal(body, into); c.malformed == nil {
		c.parts = request.Params.Message.Parts
		c.options = request.Params.Options
	}
	switch {
	case len(body)-len(c.parts) <= maxEnvelope:
		return protocol.Replace(body, c.parts, protocol.Raw("[]")), nil
	case c.malformed != nil:
		return nil, c.malformed
	}
	return nil, protocol.Errorf(protocol.CodeLimitExceeded,
		"the request is larger than %d KiB; only the parts of a message may be larger", maxEnvelope>>10)
}
