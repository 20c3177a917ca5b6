package store

import "time"

// LaneIssuer is the lane of the delegations whose user token governance cannot check yet. They wait apart, so that they
// do not fill governance's lane. No app id has a space.
const LaneIssuer = "the issuer of user tokens"

// PostponeForIssuer is Postpone for a delegation whose user token governance cannot check yet.
func (s *Store) PostponeForIssuer(d *Delegation, at time.Time, reason string) error {
	_, err := s.db.Exec(`UPDATE delegations SET lane = ?, send_at = ?, waiting_reason = ?, tries = tries + 1
		WHERE ref = ? AND status = 'PENDING' AND waiting_for = 'governance'`,
		LaneIssuer, millis(at), reasonColumn(reason), string(d.ID))
	return err
}
