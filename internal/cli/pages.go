package cli

import (
	"context"
	"iter"
	"net/url"
	"strconv"

	"imdp/internal/client/localclient"
)

// pagesOf yields the pages of a route that takes `after`, until one has no next or a call fails. Each call ends after
// callTimeout. It changes query.
func pagesOf[Page any](
	ctx context.Context, client *localclient.Client, path string, query url.Values, next func(*Page) int64,
) iter.Seq2[*Page, error] {
	type fetched struct {
		page *Page
		err  error
	}
	fetch := func(after int64) <-chan fetched {
		query.Set("after", strconv.FormatInt(after, 10))
		done, route := make(chan fetched, 1), path+"?"+query.Encode()
		go func() {
			ctx, cancel := context.WithTimeout(ctx, callTimeout)
			defer cancel()
			page, err := localclient.Get[Page](ctx, client, route)
			done <- fetched{page, err}
		}()
		return done
	}
	return func(yield func(*Page, error) bool) {
		// The next page is requested before this one is processed, so the server and the command work at the same time.
		for coming := fetch(0); coming != nil; {
			got := <-coming
			coming = nil
			if got.err == nil && next(got.page) != 0 {
				coming = fetch(next(got.page))
			}
			if !yield(got.page, got.err) {
				return
			}
		}
	}
}
