package a2a

import (
	"context"
	"iter"

	sdk "github.com/a2aproject/a2a-go/v2/a2a"

	"imdp/internal/protocol"
)

// SendMessage delegates. Unless it is asked not to, it waits until the task has ended or needs someone to act.
// A client that leaves cancels nothing.
func (s *server) SendMessage(ctx context.Context, request *sdk.SendMessageRequest) (sdk.SendMessageResult, error) {
	return answer(ctx, func(c *call) (sdk.SendMessageResult, error) {
		t, err := c.send(ctx, request)
		if err != nil {
			return nil, err
		}
		onlyText := acceptsOnlyText(request.Config)
		if request.Config == nil || !request.Config.ReturnImmediately {
			t = c.await(ctx, t)
		}
		return c.show(t, onlyText), nil
	})
}

// SendStreamingMessage delegates, and streams the task.
func (s *server) SendStreamingMessage(
	ctx context.Context, request *sdk.SendMessageRequest,
) iter.Seq2[sdk.Event, error] {
	return stream(ctx, acceptsOnlyText(request.Config), func(c *call) (*task, error) { return c.send(ctx, request) })
}

// SubscribeToTask streams a task that has not ended. Its output comes from the start.
func (s *server) SubscribeToTask(ctx context.Context, request *sdk.SubscribeToTaskRequest) iter.Seq2[sdk.Event, error] {
	return stream(ctx, false, func(c *call) (*task, error) {
		c.releaseBody()
		t, err := c.findTask(ctx, request.ID)
		if err == nil && t.state().Terminal() {
			return nil, sdk.NewError(sdk.ErrUnsupportedOperation, "the task has ended; get it instead")
		}
		return t, err
	})
}

// GetTask returns a task with its result.
func (s *server) GetTask(ctx context.Context, request *sdk.GetTaskRequest) (*sdk.Task, error) {
	return answer(ctx, func(c *call) (*sdk.Task, error) {
		t, err := c.findTask(ctx, request.ID)
		if err != nil {
			return nil, err
		}
		return c.show(t, false), nil
	})
}

// CancelTask cancels the delegation that is doing a task's work, or the question that the task waits on.
func (s *server) CancelTask(ctx context.Context, request *sdk.CancelTaskRequest) (*sdk.Task, error) {
	return answer(ctx, func(c *call) (*sdk.Task, error) {
		t, err := c.findTask(ctx, request.ID)
		// This repeats if another turn is current by then, as when a cancelled answer reopens its question.
		for last := protocol.ID(""); err == nil && !t.state().Terminal() && t.DelegationID != last; {
			last = t.DelegationID
			t, err = c.cancel(ctx, t)
		}
		if err != nil {
			return nil, err
		}
		if t.state() != sdk.TaskStateCanceled {
			return nil, sdk.NewError(sdk.ErrTaskNotCancelable, "the task has ended already")
		}
		return c.show(t, false), nil
	})
}

// ListTasks returns a page of the caller's tasks at this agent.
func (s *server) ListTasks(ctx context.Context, request *sdk.ListTasksRequest) (*sdk.ListTasksResponse, error) {
	return answer(ctx, func(c *call) (*sdk.ListTasksResponse, error) { return c.list(ctx, request) })
}

// answer runs a method that has one result, and turns its error into one of A2A.
func answer[T any](ctx context.Context, method func(*call) (T, error)) (result T, err error) {
	c := callOf(ctx)
	if err = c.checkVersion(); err == nil {
		result, err = method(c)
	}
	return result, c.public(err)
}
