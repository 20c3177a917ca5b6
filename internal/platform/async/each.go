package async

import "golang.org/x/sync/errgroup"

// Each does the work for all items, at most limit at a time, and returns the first error. An error does not stop the
// work for the other items, and a panic becomes an error.
func Each[T any](items []T, limit int, work func(T) error) error {
	var running errgroup.Group
	running.SetLimit(limit)
	for _, item := range items {
		running.Go(func() error { return Protect(func() error { return work(item) }) })
	}
	return running.Wait()
}
