package mcp

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

// sessionlessRevision is the revision of MCP that has no `initialize`. Each request names it in its metadata.
const sessionlessRevision = "2026-07-28"

// initializeRevisions are the revisions of MCP that begin with `initialize`, newest first.
var initializeRevisions = []string{"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"}

// The capabilities that this client may declare.
const (
	noCapabilities = `{}`
	takesForms     = `{"elicitation":{"form":{}}}`
)

// connection carries the messages of one session over one transport.
type connection interface {
	// call sends a request and waits for its response.
	call(ctx context.Context, r *request) (*result, error)
	// send sends a notification.
	send(ctx context.Context, message outgoing) error
	close()
}

// request is a request in flight, with what is needed to read its response.
type request struct {
	outgoing
	number int64
	// header holds the arguments that a sessionless HTTP server wants repeated in headers.
	header   http.Header
	memory   *httpx.Hold
	progress func(agentapi.Progress)
	// elicit answers an elicitation that the server sends during the request. Its error ends the request. It is nil
	// unless the session has declared that capability.
	elicit func(elicitation) (*elicitResult, error)
}

// session is a connection on which a revision of MCP is agreed. After the handshake it is safe for concurrent use.
type session struct {
	connection connection
	opts       backend.Options
	client     *mcp.Implementation
	revision   string
	// replays means that the server may send elicitations in the middle of a call. See interview.Replay.
	replays bool
	// headerSchema is the input schema of the capability's tool, if it may ask for arguments in headers.
	headerSchema protocol.Raw
	lastNumber   atomic.Int64
	// cancels are the notifications/cancelled that are being sent. They outlive their tasks.
	cancels sync.WaitGroup
}

// handshake is a way to begin a session, such as (*session).initialize or (*session).discover.
type handshake func(*session, context.Context, *httpx.Hold) error

// openSession shakes hands on a new connection, and closes the connection if that fails.
func openSession(
	ctx context.Context, c connection, shakeHands handshake, memory *httpx.Hold, opts backend.Options,
) (*session, error) {
	s := &session{connection: c, opts: opts, client: &mcp.Implementation{Name: "imdp", Version: opts.Version}}
	err := shakeHands(s, ctx, memory)
	if err == nil {
		return s, nil
	}
	s.close()
	if failure, failed := errors.AsType[backend.Failure](err); failed {
		// A response that cannot be read is not the result of any work here.
		failure.Answer.Error.Code = protocol.CodeAgentError
	}
	return nil, err
}

// handshakeError chooses what to report after both handshakes were tried. It returns nil if server/discover worked.
// Older servers refuse that method in many ways, so its error matters only if the server does not know `initialize`.
func handshakeError(initializeErr, discoverErr error) error {
	if discoverErr == nil {
		return nil
	}
	if refused, ok := errors.AsType[*refusal](initializeErr); ok && refused.rejectsRevision() {
		return fmt.Errorf("to initialize, %w; to server/discover, %w", initializeErr, discoverErr)
	}
	return initializeErr
}

// initialize is the handshake of MCP up to 2025-11-25.
func (s *session) initialize(ctx context.Context, memory *httpx.Hold) error {
	offer := params{
		ProtocolVersion: initializeRevisions[0],
		Capabilities:    protocol.Raw(noCapabilities),
		ClientInfo:      s.client,
	}
	if s.replays {
		offer.Capabilities = protocol.Raw(takesForms)
	}
	res, err := s.request(ctx, methodInitialize, offer, &request{memory: memory})
	if err != nil {
		return err
	}
	if !slices.Contains(initializeRevisions, res.ProtocolVersion) {
		return unknownRevision(res.ProtocolVersion)
	}
	s.revision = res.ProtocolVersion
	return s.connection.send(ctx, s.message(methodInitialized, params{}))
}

// discover is the handshake of MCP 2026-07-28.
func (s *session) discover(ctx context.Context, memory *httpx.Hold) error {
	s.revision = sessionlessRevision
	res, err := s.request(ctx, methodDiscover, params{}, &request{memory: memory})
	if err != nil {
		return err
	}
	if !slices.Contains(res.SupportedVersions, sessionlessRevision) {
		return unknownRevision(strings.Join(res.SupportedVersions, ", "))
	}
	return nil
}

func unknownRevision(offered string) error {
	return fmt.Errorf("the MCP server speaks revision %q of MCP, and this sidecar speaks %s to %s",
		protocol.Label(offered), slices.Min(initializeRevisions), sessionlessRevision)
}

// message makes a notification, or a request that still lacks its id.
func (s *session) message(method string, p params) outgoing {
	if s.revision == sessionlessRevision {
		p.Meta.ProtocolVersion = s.revision
		p.Meta.ClientInfo = s.client
		p.Meta.Capabilities = protocol.Raw(takesForms)
	}
	return outgoing{Method: method, Params: p, revision: s.revision}
}

// request sends a request and returns its result. The caller may set r's memory, progress and elicit.
// If ctx ends or a question interrupts while the server has a tools/call, the server is told to stop.
func (s *session) request(ctx context.Context, method string, p params, r *request) (*result, error) {
	r.number = s.lastNumber.Add(1)
	id := strconv.FormatInt(r.number, 10)
	if method == methodCallTool {
		p.Meta.ProgressToken = id
		r.header = http.Header{}
		addArgumentHeaders(r.header, s.headerSchema, p.Arguments)
	}
	r.outgoing = s.message(method, p)
	r.ID = protocol.Raw(id)

	res, err := s.connection.call(ctx, r)
	if errors.Is(err, httpx.ErrAnswerTooLarge) {
		return nil, backend.Failure{Answer: backend.TooLarge(s.opts.MaxAnswer)}
	}
	_, interrupted := errors.AsType[*interruption](err)
	if interrupted || err != nil && ctx.Err() != nil && method == methodCallTool && !backend.IsNotStarted(err) {
		s.cancels.Go(func() {
			ctx, stop := context.WithTimeout(context.WithoutCancel(ctx), backend.CancelTime)
			defer stop()
			// Nothing more can be done for a server that does not take the notification.
			_ = s.connection.send(ctx, s.message(methodCancelled, params{RequestID: r.ID}))
		})
	}
	return res, err
}

// close ends the session, once its cancels have reached the server.
func (s *session) close() {
	s.cancels.Wait()
	s.connection.close()
}

// report passes a progress notification on, if anyone listens.
func (r *request) report(progress agentapi.Progress) {
	if r.progress != nil {
		r.progress(progress)
	}
}

// reply returns the response to a request that the server has sent during r. An error ends r.
func (r *request) reply(m *incoming) (outgoing, error) {
	asked, isForm := m.form()
	if !isForm || r.elicit == nil {
		return m.reply(), nil
	}
	response, err := r.elicit(asked)
	return outgoing{ID: m.ID, Result: protocol.Marshal(response)}, err
}
