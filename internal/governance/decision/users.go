package decision

import (
	"context"
	"errors"

	"imdp/internal/governance/ledger"
	"imdp/internal/governance/users"
	"imdp/internal/platform/config"
	"imdp/internal/protocol"
)

// A user has one row in the ledger, so a suspension or an erasure covers all work under that id. Whether the user was
// verified is a property of each delegation.

// userProof is the outcome of checking a REQUEST's user_token. It is zero if there was none.
type userProof struct {
	users.User
	// err is users.ErrNoKey, or says why the token is refused.
	err error
}

func (p userProof) verified() bool { return p.ID != "" }

func (p userProof) undecided() bool { return errors.Is(p.err, users.ErrNoKey) }

// SetUsers applies the `users` settings, which may be nil, to new requests.
func (s *Service) SetUsers(settings *config.Users) {
	s.opts.Users.Configure(settings)
	if s.opts.Users.Required() {
		s.shutOutFirstRelease()
	}
}

// proveUser checks a request's token. It may wait for the issuer, so it must not run in a transaction.
func (s *Service) proveUser(ctx context.Context, r *protocol.Request) (p userProof) {
	if r.UserToken == "" {
		return p
	}
	p.User, p.err = s.opts.Users.Check(ctx, r.UserToken)
	if p.verified() && r.UserID != "" && r.UserID != p.ID {
		return userProof{err: errors.New("user_id is not the subject of user_token; leave user_id out")}
	}
	return p
}

// nameUser sets the user of a new root delegation. Without a valid token, that is whoever the sender asserts.
func nameUser(d *ledger.Delegation, r *protocol.Request, p userProof) {
	d.User.UserID = r.UserID
	if p.verified() {
		d.User.UserID = p.ID
		d.Claims = p.Claims
		d.Terms.UserVerified = true
	}
}

// checkUser returns a denial if a token was refused, or if a root needs one and has none.
func (j *judge) checkUser(c provenChain, p userProof) *protocol.Decision {
	switch {
	case p.err != nil:
		return deny(protocol.ReasonUserToken, "%s", p.err)
	case c.root == nil && j.usersRequired && !p.verified():
		return deny(protocol.ReasonUserRequired,
			"governance requires a verified user, and the request has no user_token")
	}
	return nil
}

// repeatsUser reports whether a repeated REQUEST of a root may be for the user of the first. The token is checked only
// once: by now it may have expired, or the sender may have deleted it.
func repeatsUser(d *ledger.Delegation, r *protocol.Request, p userProof) bool {
	switch {
	case !d.Terms.UserVerified:
		return isForUser(d, r.UserID)
	case p.verified():
		return isForUser(d, p.ID)
	}
	return r.UserID == "" || isForUser(d, r.UserID)
}
