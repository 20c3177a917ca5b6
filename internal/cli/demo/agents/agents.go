// Package agents holds the example agents. They use only the public agent API, and no real model.
package agents

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"time"

	"imdp/internal/client/agentapi"
	"imdp/internal/client/localclient"
	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// maxTask is a sidecar's default limits.max_body.
const maxTask = 16 << 20

// Work does one task. Its context ends if the task is cancelled or times out.
type Work func(context.Context, *agentapi.Task) *agentapi.Answer

// Serve makes the server that a capability's run.http names. The token is its run.token.
func Serve(token string, work Work) http.Handler {
	return serve(token, "/task", maxTask, func(ctx context.Context, body []byte) (any, *protocol.Error) {
		var task agentapi.Task
		if err := protocol.Unmarshal(body, &task); err != nil {
			return nil, err
		}
		answer := work(ctx, &task)
		// With no report, governance would charge the whole reservation.
		answer.Tokens = &protocol.Tokens{}
		return answer, nil
	})
}

// serve makes a server with the two probes and one POST route, which takes the token.
func serve(
	token, path string,
	maxBody int64,
	handle func(context.Context, []byte) (any, *protocol.Error),
) http.Handler {
	router := httpx.NewRouter(func() bool { return true })
	guard := httpx.RequireBearer(func(given string) bool { return httpx.TokenMatches(given, token) }, func() {})
	router.With(guard).Post(path, func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
		if err != nil {
			const message = "the body must arrive whole, and be at most %d bytes"
			httpx.Refuse(w, r, protocol.Errorf(protocol.CodeLimitExceeded, message, maxBody))
		} else if answer, refusal := handle(r.Context(), body); refusal != nil {
			httpx.Refuse(w, r, refusal)
		} else {
			httpx.Reply(http.StatusOK, answer).Send(w)
		}
	})
	return router
}

func failed(cause *protocol.Error) *agentapi.Answer {
	return &agentapi.Answer{Status: protocol.StatusFailed, Error: cause}
}

// delegate makes a delegation and waits for it to end. The wait is bounded, because every delegation has a deadline.
func delegate(
	ctx context.Context,
	sidecar *localclient.Client,
	request *agentapi.Request,
	idempotencyKey string,
) (*agentapi.Delegation, *protocol.Error) {
	d, err := sidecar.Delegate(ctx, request, localclient.Options{Wait: time.Minute, IdempotencyKey: idempotencyKey})
	for err == nil && !d.Status.Ended() {
		d, err = sidecar.Get(ctx, d.DelegationID, time.Minute)
	}
	if err != nil {
		return nil, cmp.Or(protocol.AsError(err), protocol.Errorf(protocol.CodeUnavailable, "%s", err))
	}
	return d, nil
}

// resultOf decodes the data of a delegation that has ended, or says why it has none.
func resultOf[T any](d *agentapi.Delegation) (*T, *protocol.Error) {
	if d.Result == nil {
		if d.Error != nil {
			return nil, d.Error
		}
		return nil, protocol.Errorf(protocol.CodeAgentError, "%s is %s and has no result", d.CapabilityID, d.Status)
	}
	var data T
	return &data, protocol.Unmarshal(d.Result.Data, &data)
}
