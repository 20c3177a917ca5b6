package a2a

import (
	"context"
	"errors"
	"net/http"
	"strconv"
	"time"

	"imdp/internal/platform/async"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

const (
	// The pause between polls grows from firstPause to lastPause.
	firstPause = 2 * time.Millisecond
	lastPause  = time.Second
	// A poll is given up when the agent has refused it for this long. A short time covers a task that the agent has
	// not stored yet, or a proxy that is reloading. A fault of the server gets longer.
	refusalPatience     = time.Second
	serverFaultPatience = time.Minute
	// historyLength is how many of the last messages are searched for an answer.
	historyLength = 16
	historyTries  = 4
)

// poll asks for the task until it stops. Reading is safe to repeat, so a fault does not end the task at once, and an
// agent that is down or busy is waited for until ctx ends.
func (c *call) poll(ctx context.Context) error {
	var refusedSince time.Time
	for pause := firstPause; !c.task.stopped(); pause = min(pause*3/2, lastPause) {
		if !async.Sleep(ctx, pause) {
			return ctx.Err()
		}
		c.polled = true
		err := c.get(ctx, 0)
		refused, isRefusal := errors.AsType[refusal](err)
		if !isRefusal && backend.IsFailure(err) {
			return err
		}
		if busy, is := errors.AsType[*backend.NotStarted](err); is {
			async.Sleep(ctx, busy.RetryAfter)
		}
		if !isRefusal && !errors.Is(err, errTaskLost) {
			refusedSince = time.Time{}
			continue
		}
		if refusedSince.IsZero() {
			refusedSince = time.Now()
		}
		patience := refusalPatience
		if refused.mayPass {
			patience = serverFaultPatience
		}
		if time.Since(refusedSince) >= patience {
			return err
		}
	}
	return nil
}

// fetchHistoryIfNeeded looks for the answer of a task that completed without one. Polls leave out the history,
// because it repeats the request.
func (c *call) fetchHistoryIfNeeded(ctx context.Context) error {
	t := &c.task
	sawLastWords := t.lastWords.hasAnswer() && !c.polled
	if t.id == "" || t.hasArtifact() || len(t.said.parts) > 0 || sawLastWords {
		return nil
	}
	completed := t.state
	for try := 1; ; try++ {
		err := c.get(ctx, historyLength)
		// The agent's store may be behind its stream.
		t.state = completed
		refused, isRefusal := errors.AsType[refusal](err)
		isServerFault := refused.mayPass && refused.failure.Answer.Error.Code == protocol.CodeAgentError
		switch {
		case err == nil, errors.Is(err, errTaskLost), isRefusal && !isServerFault:
			// An agent that keeps no tasks has nothing more to say.
			return nil
		case !isRefusal && backend.IsFailure(err):
			return err
		case try == historyTries || !async.Sleep(ctx, async.Backoff(try)):
			// To call this a success without output might lose an answer.
			failure := backend.AgentFault("the A2A agent completed the task with no output, and then failed to " +
				"send the task's history, which may hold the answer")
			failure.Answer.Cause = err.Error()
			return failure
		}
	}
}

// get reads the task once, with at most the given number of messages of its history.
func (c *call) get(ctx context.Context, history int) error {
	to := c.client.urlOf(c.endpoint, getTask, c.task.id)
	var body []byte
	if c.client.rest {
		to.RawQuery = joinQueries(to.RawQuery, "historyLength="+strconv.Itoa(history))
	} else {
		body = c.client.encode(getTask, taskParams{Tenant: c.client.tenant, ID: c.task.id, HistoryLength: &history})
	}
	// A poll that hangs, as on a connection that a firewall has dropped, is given up and made again.
	ctx, stop := context.WithTimeout(ctx, httpx.TransferTime(int(c.maxReply)))
	defer stop()
	response, err := c.client.do(ctx, to, body, "")
	if err != nil {
		return err
	}
	if response.StatusCode == http.StatusNotFound {
		response.Body.Close()
		return errTaskLost
	}
	return c.readResponse(ctx, response)
}
