package store

import (
	"context"
	"errors"
	"slices"

	"imdp/internal/platform/sqldb"
)

// Owed returns those of the peers that have yet to be sent a CANCEL or a result.
func (s *Store) Owed(ctx context.Context, peers []string) ([]string, error) {
	requests, requestsErr := s.Requests.Lanes(ctx)
	results, resultsErr := s.Results.Lanes(ctx)
	has := func(lanes []sqldb.Lane, name string) bool {
		return slices.ContainsFunc(lanes, func(l sqldb.Lane) bool { return l.Name == name })
	}
	return slices.DeleteFunc(slices.Clone(peers), func(peer string) bool {
		return !has(requests, CancelLane(peer)) && !has(results, peer)
	}), errors.Join(requestsErr, resultsErr)
}

// GiveUp drops the CANCELs and the results that a peer has yet to be sent, and counts them. Neither a try that is in
// flight nor an agent's late answer makes one of them due again.
func (s *Store) GiveUp(peer string) (cancels, results int, err error) {
	const owed = ` WHERE lane = ? AND send_at IS NOT NULL`
	delegations, delegationsErr := s.db.Exec(`UPDATE delegations SET send_at = NULL`+owed, CancelLane(peer))
	tasks, tasksErr := s.db.Exec(`UPDATE tasks SET send_at = NULL, payload = NULL, answered = 1`+owed, peer)
	return int(delegations), int(tasks), errors.Join(delegationsErr, tasksErr)
}
