package modeltest

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"

	"imdp/internal/platform/httpx"
	"imdp/internal/protocol"
)

// object is a JSON object. The answers are written as literals, so that they read like the vendors' own examples.
type object = map[string]any

// answer writes the reply to one call.
type answer struct {
	w     http.ResponseWriter
	ctx   context.Context
	call  Call
	reply Reply
}

func (a *answer) sendScripted() {
	a.w.Header().Set("Content-Type", httpx.JSON)
	maps.Copy(a.w.Header(), a.reply.Header)
	a.w.WriteHeader(a.reply.Status)
	_, _ = io.WriteString(a.w, a.reply.Body)
}

func (a *answer) send(body object) { httpx.Reply(http.StatusOK, body).Send(a.w) }

// event sends one event of a stream. It has a name if its data has a type.
func (a *answer) event(data object) {
	if !a.call.Stream {
		return
	}
	a.w.Header().Set("Content-Type", "text/event-stream")
	if name, ok := data["type"]; ok {
		fmt.Fprintf(a.w, "event: %s\n", name)
	}
	fmt.Fprintf(a.w, "data: %s\n\n", protocol.Marshal(data))
	_ = http.NewResponseController(a.w).Flush()
}

// writeText sends the event that delta makes of each chunk, and returns the whole text.
func (a *answer) writeText(delta func(chunk string) object) string {
	for i, chunk := range a.reply.Chunks {
		if a.reply.BeforeChunk != nil {
			a.reply.BeforeChunk(a.ctx, i)
		}
		a.event(delta(chunk))
	}
	if a.reply.BreakOff {
		panic(http.ErrAbortHandler)
	}
	return strings.Join(a.reply.Chunks, "")
}

// withUsage adds the usage to body, unless the reply has none.
func (a *answer) withUsage(body, usage object) object {
	if !a.reply.NoUsage {
		body["usage"] = usage
	}
	return body
}

// stopReason returns the first reason for an answer without tool calls, and the second for one with them.
func (a *answer) stopReason(plain, withTools string) string {
	if len(a.reply.Tools) > 0 {
		return withTools
	}
	return plain
}

func toolID(index int) string { return fmt.Sprintf("call_%d", index) }
