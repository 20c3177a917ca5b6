package a2a

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"
	"unsafe"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/client/agentapi"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

// maxHandle bounds a stored handle, most of which is an id that the agent chose.
const maxHandle = 2 << 10

// call is one attempt's exchange with the agent: it sends the message, follows the task, and cancels it if need be.
type call struct {
	client   *client
	attempt  *backend.Attempt
	endpoint *url.URL
	// maxReply bounds each response and each streamed event.
	maxReply int64

	task task
	// held is how much of attempt.Memory the task takes.
	held int64
	// polled is true if some of the agent's updates may have been missed.
	polled bool
	// reported is the last progress that was passed on.
	reported string
	// named is closed when the agent has named the task.
	named chan struct{}
	// saving waits for the handle to be stored.
	saving sync.WaitGroup
	// handleTooLong means that no other process can resume the task.
	handleTooLong bool
}

func newCall(client *client, attempt *backend.Attempt) *call {
	limit := client.backend.opts.MaxAnswer
	return &call{
		client:   client,
		attempt:  attempt,
		endpoint: client.endpoints[0],
		maxReply: limit,
		task: task{
			maxSize:    limit,
			legacyREST: client.legacy && client.rest,
			streamed:   output{write: attempt.Output},
		},
		named: make(chan struct{}),
	}
}

// start sends the message, and takes in what the agent says in reply. If it returns nil, the task has stopped or can
// be polled.
func (c *call) start(ctx context.Context, request []byte) error {
	// Only a task whose id is known can be cancelled, so the request outlives ctx until the agent has named it.
	sending, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	defer hangUp()
	stopWatching := context.AfterFunc(ctx, func() {
		select {
		case <-c.named:
		case <-sending.Done():
		case <-time.After(backend.CancelTime):
		}
		hangUp()
	})
	defer stopWatching()

	response, err := c.sendMessage(sending, request)
	if err != nil {
		return err
	}
	err = c.readResponse(sending, response)
	switch {
	case backend.IsFailure(err):
		return err
	case c.task.earlier.isAnswer && c.task.id == "" && errors.Is(err, errTaskLost):
		return backend.SetupFault("the A2A agent no longer knows the task that asked the question")
	case c.task.id != "" || c.task.stopped():
		// A broken stream loses nothing, because the task can be polled.
		return nil
	}
	return errors.Join(errors.New("the A2A agent did not name a task"), err)
}

// sendMessage posts the message to the agent's endpoint. If there are two candidates and the server has no route for
// the first, the agent has not seen the message, and the second is tried.
func (c *call) sendMessage(ctx context.Context, request []byte) (*http.Response, error) {
	candidates := c.client.endpoints
	if confirmed := c.client.confirmed.Load(); confirmed != nil {
		candidates = []*url.URL{confirmed}
	}
	for {
		c.endpoint = candidates[0]
		candidates = candidates[1:]
		to := c.client.urlOf(c.endpoint, c.client.messageOperation(), "")
		response, err := c.client.do(ctx, to, request, c.attempt.Task.Traceparent)
		if err != nil {
			return nil, err
		}
		status := response.StatusCode
		noRoute := status == http.StatusNotFound || status == http.StatusMethodNotAllowed
		if !noRoute || len(candidates) == 0 {
			c.client.confirmed.Store(c.endpoint)
			return response, nil
		}
		response.Body.Close()
	}
}

// readResponse takes in a response that is one JSON value or a stream of them, and closes it.
func (c *call) readResponse(ctx context.Context, response *http.Response) error {
	defer response.Body.Close()
	defer c.task.streamed.dropHeld()
	if response.StatusCode/100 != 2 {
		return statusError(response)
	}
	var err error
	if backend.IsEventStream(response) {
		err = c.readStream(ctx, response)
	} else {
		var body []byte
		body, err = c.attempt.Memory.ReadAnswer(ctx, response, c.maxReply)
		if err == nil {
			err = c.apply(ctx, body)
			c.attempt.Memory.Return(int64(len(body)))
		}
	}
	if errors.Is(err, httpx.ErrAnswerTooLarge) {
		return backend.Failure{Answer: backend.TooLarge(c.task.maxSize)}
	}
	return err
}

func (c *call) readStream(ctx context.Context, response *http.Response) error {
	for event, err := range httpx.Events(ctx, response.Body, c.maxReply, c.attempt.Memory) {
		if err != nil {
			return err
		}
		data := strings.TrimSpace(event.Data)
		if data == "" || data == "[DONE]" || event.Type == "ping" || event.Type == "heartbeat" {
			continue
		}
		// A large event is not copied once more. Nothing writes to the bytes of a reply.
		err = c.apply(ctx, unsafe.Slice(unsafe.StringData(data), len(data)))
		if failure, failed := errors.AsType[backend.Failure](err); failed && event.Type == "error" &&
			failure.Answer.Error.Code == protocol.CodeResultInvalid {
			words := protocol.Clip(backend.Redact(c.client.backend.run, data), 1000)
			return backend.AgentFault("the A2A agent's stream ended with an error: %s", words)
		}
		if backend.IsFailure(err) && isCutShort(data) {
			return errors.New("the A2A agent's stream ended in the middle of an event")
		}
		if err != nil || c.task.stopped() {
			return err
		}
	}
	return nil
}

// isCutShort reports whether the text is only the start of a JSON value.
func isCutShort(text string) bool {
	err := jsontext.NewDecoder(strings.NewReader(text), protocol.JSONOptions).SkipValue()
	return errors.Is(err, io.ErrUnexpectedEOF)
}

// apply takes in one reply, and passes on what follows from it: the task's handle, and progress.
func (c *call) apply(ctx context.Context, body []byte) error {
	object, err := parseReply(body)
	if err != nil {
		return err
	}
	wasNamed := c.task.id != ""
	err = c.task.apply(object, len(body))
	if !wasNamed && c.task.id != "" {
		close(c.named)
		c.saveHandle()
	}
	if err != nil {
		return err
	}
	if c.polled && !c.task.stopped() && len(object.Artifacts) > len("[]") {
		// The next poll brings the artifacts again, so they need not hold memory until then.
		c.task.dropArtifacts()
	}
	if err := c.holdMemory(ctx); err != nil {
		return err
	}
	c.reportProgress()
	return nil
}

// holdMemory makes the room that is held equal to the size of the task.
func (c *call) holdMemory(ctx context.Context) error {
	growth := c.task.size() - c.held
	if growth <= 0 {
		c.attempt.Memory.Return(-growth)
	} else if err := c.attempt.Memory.Take(ctx, growth); err != nil {
		return err
	}
	c.held += growth
	return nil
}

// saveHandle has the handle stored in the background, so that a short task does not wait for the store twice.
func (c *call) saveHandle() {
	handle := c.client.backend.handle(c.endpoint.Path, c.task.id)
	c.handleTooLong = len(handle) > maxHandle
	if c.attempt.SaveHandle != nil && !c.task.stopped() && !c.handleTooLong {
		c.saving.Go(func() { c.attempt.SaveHandle(handle) })
	}
}

func (c *call) reportProgress() {
	if c.task.stopped() {
		return
	}
	// The sidecar passes on only the start of a long message.
	text := strings.Clone(protocol.Clip(c.task.said.prose(), backend.MaxCause))
	if text != "" && text != c.reported {
		c.reported = text
		// A task whose progress has been seen can always be resumed.
		c.saving.Wait()
		c.attempt.Progress(agentapi.Progress{Message: text})
	}
}

// finish follows the task until it stops, unless err says that the start failed.
func (c *call) finish(ctx context.Context, err error) (*agentapi.Answer, error) {
	defer c.saving.Wait()
	if err == nil {
		err = c.poll(ctx)
	}
	if err == nil && c.task.state == sdk.TaskStateCompleted {
		err = c.fetchEarlierArtifacts(ctx)
	}
	if err == nil && c.task.state == sdk.TaskStateCompleted {
		err = c.fetchHistoryIfNeeded(ctx)
	}
	b := c.client.backend
	if c.mustCancel(ctx, err) {
		b.abandon(ctx, c.attempt, c.cancel)
	}
	if failure, failed := errors.AsType[backend.Failure](err); failed && c.task.id != "" {
		// Work has begun, so not even a refused TLS handshake means that no tokens were used.
		failure.Answer.Tokens = nil
	}
	if err != nil {
		// A new version of the agent may explain the failure, so the next task reads the card again.
		b.cached.CompareAndSwap(c.client, nil)
		return nil, err
	}
	if c.polled {
		c.task.streamed.catchUp(&c.task)
	}
	return c.answer(), nil
}

// mustCancel reports whether a call that ends with err leaves a task at the agent that nobody will come back to.
func (c *call) mustCancel(ctx context.Context, err error) bool {
	if c.task.id == "" || c.task.state.Terminal() || errors.Is(err, errTaskLost) {
		return false
	}
	handingOver := errors.Is(context.Cause(ctx), backend.ErrHandOver)
	if err == nil {
		awaitsAnswer := c.asks() && (ctx.Err() == nil || handingOver)
		return !awaitsAnswer
	}
	willBeResumed := handingOver && !backend.IsFailure(err) && !c.handleTooLong
	return !willBeResumed
}

// taskParams names a task to GetTask and CancelTask.
type taskParams struct {
	Tenant        string `json:"tenant,omitzero"`
	ID            string `json:"id"`
	HistoryLength *int   `json:"historyLength,omitzero"`
}

func (c *call) cancel(ctx context.Context) error {
	body := c.client.encode(cancelTask, taskParams{Tenant: c.client.tenant, ID: c.task.id})
	response, err := c.client.do(ctx, c.client.urlOf(c.endpoint, cancelTask, c.task.id), body, "")
	if err != nil {
		return errors.New("cancelling the A2A task: " + err.Error())
	}
	if response.StatusCode/100 != 2 {
		return statusError(response)
	}
	// An error is short. A longer answer is the cancelled task, which is of no use here.
	var reply reply
	if protocol.Unmarshal([]byte(backend.ErrorBody(response)), &reply) == nil && reply.Error != nil {
		return reply.Error.asError()
	}
	return nil
}
