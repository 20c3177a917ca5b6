package cli

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"imdp/internal/cli/render"
	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/platform/async"
	"imdp/internal/platform/plain"
	"imdp/internal/protocol"
)

// This file is the part of `imdp get` and `imdp cancel` that works on a task which a peer sent to this app.

// taskPoll is how often `imdp get --wait` asks about a task. Unlike a delegation, a task has no event stream.
const taskPoll = 250 * time.Millisecond

// addSenderFlag adds the flag that chooses among tasks with the same id.
func addSenderFlag(c *clientCommand) {
	c.filter("sender", "sender", "the id is that of a task which this `APP` sent", c.completer(peerNames))
}

func taskPath(c *clientCommand, id protocol.ID, action string) string {
	return "/v1/tasks/" + url.PathEscape(string(id)) + action + "?" + c.query().Encode()
}

// orNoDelegation chooses the error to show after an id was tried first as a delegation's and then as a task's.
// If there is no such task, or the token may not look for tasks, that is the first error.
func orNoDelegation(noTask, noDelegation error) error {
	refusal := protocol.AsError(noTask)
	if refusal != nil && (isNotFound(noTask) || refusal.Code == protocol.CodeForbidden) {
		return noDelegation
	}
	return noTask
}

func getTask(c *clientCommand, id protocol.ID, wait bool) error {
	for {
		ctx, cancel := context.WithTimeout(c.Context(), callTimeout)
		task, err := localclient.Get[agentapi.TaskDetail](ctx, c.client, taskPath(c, id, ""))
		cancel()
		if err != nil {
			return err
		}
		if !wait || task.Status.Ended() {
			c.show(task, func() { render.Task(c.remarks, task) })
			return exitFor(task.Status, task.Error)
		}
		if !async.Sleep(c.Context(), taskPoll) {
			return errors.New("stopped waiting")
		}
	}
}

func cancelTask(ctx context.Context, c *clientCommand, id protocol.ID) error {
	task, err := localclient.Post[agentapi.TaskDetail](ctx, c.client, taskPath(c, id, "/cancel"), nil)
	if err != nil {
		return err
	}
	c.show(task, func() { printCancelled(c, id, task.Status, task.Error) })
	return nil
}

// printCancelled says how a delegation or a task stands after a cancel.
func printCancelled(c *clientCommand, id protocol.ID, status protocol.Status, cause *protocol.Error) {
	if cause != nil && cause.Code == protocol.CodeCancelled {
		fmt.Fprintln(c.out, "Cancelled", id)
		return
	}
	ended := plain.Line(string(render.Status(status, cause)))
	fmt.Fprintf(c.out, "Nothing to cancel: %s had already ended %s\n", id, ended)
}
