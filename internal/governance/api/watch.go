package api

import (
	"context"
	"net/http"

	"imdp/internal/governance/watch"
	"imdp/internal/platform/httpx"
	"imdp/internal/platform/signedhttp"
	"imdp/internal/protocol"
)

// WatchRoute returns the route for WATCH.
func WatchRoute(hub *watch.Hub) signedhttp.Route {
	handle := func(ctx context.Context, m signedhttp.Message) (httpx.Answer, error) {
		// A body stays in memory while its watch is held, so it must be too small to count against the budget.
		if len(m.Body) > httpx.FreeBody {
			return httpx.Answer{}, protocol.Invalid("", "must be at most %d bytes", httpx.FreeBody)
		}
		var w protocol.Watch
		if err := protocol.First(protocol.Unmarshal(m.Body, &w), w.Validate()); err != nil {
			return httpx.Answer{}, err
		}
		return hub.Watch(ctx, m.Sender.AppID, m.Key, &w)
	}
	return signedhttp.Route{Kind: protocol.TypeWatch, Method: http.MethodPost, Path: protocol.PathWatch, Handle: handle}
}
