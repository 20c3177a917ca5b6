package decision

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"imdp/internal/governance/audit"
	"imdp/internal/governance/ledger"
	"imdp/internal/protocol"
)

const (
	// MaxSuspensions bounds the list that each decision is compared with.
	MaxSuspensions = 1000
	// MaxSuspensionSeconds is 366 days.
	MaxSuspensionSeconds = 366 * 24 * 60 * 60

	// recentUse is how far back a capability must have been used, to be taken as spelt correctly.
	recentUse = 30 * 24 * time.Hour
)

// SuspendRequest says what to suspend: All, or the work that agrees with each of the other three that is given.
type SuspendRequest struct {
	App          string `json:"app,omitzero"`
	CapabilityID string `json:"capability_id,omitzero"`
	UserID       string `json:"user_id,omitzero"`
	All          bool   `json:"all,omitzero"`
	Reason       string `json:"reason,omitzero"`
	// Seconds is nil for a suspension that lasts until it is lifted.
	Seconds *int64 `json:"seconds,omitzero"`
}

// Suspended is a suspension that has come into force.
type Suspended struct {
	ledger.Suspension
	// Stopped is how many open delegations it ended.
	Stopped int64 `json:"stopped"`
	// Warnings point out names that may be misspelt.
	Warnings []string `json:"warnings,omitempty"`
}

func (r *SuspendRequest) validate() *protocol.Error {
	named := r.App != "" || r.CapabilityID != "" || r.UserID != ""
	validTime := r.Seconds == nil || *r.Seconds >= 1 && *r.Seconds <= MaxSuspensionSeconds
	return protocol.First(
		protocol.Require(named || r.All, "", "must name an app, a capability_id or a user_id, or have all: true"),
		protocol.Require(!named || !r.All, "/all", "cannot be combined with an app, a capability_id or a user_id"),
		optionalName(r.App, "/app"), optionalName(r.CapabilityID, "/capability_id"),
		protocol.Require(r.UserID == "" || !isBlank(r.UserID), "/user_id", "must not be blank"),
		protocol.RequireLabel(r.UserID, "/user_id"), requireReason(r.Reason),
		protocol.Require(validTime, "/seconds", fmt.Sprintf("must be from 1 to %d", MaxSuspensionSeconds)))
}

func optionalName(name, path string) *protocol.Error {
	if name == "" {
		return nil
	}
	return protocol.RequireName(name, path)
}

func isBlank(s string) bool { return strings.TrimSpace(s) == "" }

func requireReason(reason string) *protocol.Error {
	return protocol.First(protocol.Require(!isBlank(reason), "/reason", "is required"), optionalReason(reason))
}

func optionalReason(reason string) *protocol.Error { return protocol.RequireLabel(reason, "/reason") }

// Suspend denies new work that matches, and stops the open work that does. When it returns, no replica allows such
// work any more, and the orders to stop are stored.
func (s *Service) Suspend(ctx context.Context, operator string, r SuspendRequest) (Suspended, error) {
	if fault := r.validate(); fault != nil {
		return Suspended{}, fault
	}
	suspension := ledger.Suspension{
		ID:  "sus-" + strings.ToLower(rand.Text()[:10]),
		App: r.App, CapabilityID: r.CapabilityID, UserID: r.UserID, All: r.All, Operator: operator, Reason: r.Reason,
	}
	var job ledger.StopJob
	err := s.act(func(j *judge) *protocol.Error {
		if fault := j.checkRoomForSuspension(r.All); fault != nil {
			return fault
		}
		suspension.UserHash = j.User(r.UserID).UserHash
		suspension.CreatedAt = j.Now.Truncate(time.Millisecond).UTC()
		e := suspensionEntry(audit.EventSuspend, audit.OperatorSigner(operator), suspension, r.Reason)
		if r.Seconds != nil {
			lasts := time.Duration(*r.Seconds) * time.Second
			suspension.EndsAt = suspension.CreatedAt.Add(lasts)
			e.DurationMS = lasts.Milliseconds()
		}
		job = j.Suspend(suspension, e)
		return nil
	})
	if err != nil {
		return Suspended{}, err
	}
	answer := Suspended{Suspension: suspension}
	err = s.finishStopJobs(ctx)
	if err == nil {
		answer.Stopped, err = s.opts.Ledger.StoppedBy(ctx, job)
	}
	if err != nil {
		// The suspension is in force, so this must not look like a failure that the operator should repeat.
		answer.Warnings = []string{"stopping the open work was interrupted; governance goes on with it by itself"}
	}
	answer.Warnings = append(answer.Warnings, s.doubtfulNames(ctx, r)...)
	return answer, nil
}

// checkRoomForSuspension applies MaxSuspensions. However many there are, all work can still be suspended.
func (j *judge) checkRoomForSuspension(all bool) *protocol.Error {
	list := j.suspensions()
	if len(list) < MaxSuspensions ||
		all && !slices.ContainsFunc(list, func(s ledger.Suspension) bool { return s.All }) {
		return nil
	}
	return protocol.Errorf(protocol.CodeConflict,
		"%d suspensions are in force, which is the most there can be; resume one first", len(list))
}

// doubtfulNames returns a warning for each name that governance does not know. Such a name is not refused, because
// the app may be missing from a broken file, or its work may be yet to come.
func (s *Service) doubtfulNames(ctx context.Context, r SuspendRequest) (warnings []string) {
	const advice = "; check the spelling"
	if r.App != "" && s.opts.KnownApp != nil && !s.opts.KnownApp(r.App) {
		warnings = append(warnings, "the directory has no app "+r.App+advice)
	}
	if r.CapabilityID != "" {
		recent := ledger.Filter{CapabilityID: r.CapabilityID, Since: s.opts.Clock().Add(-recentUse)}
		if used, err := s.opts.Ledger.HasUsage(ctx, recent); !used && err == nil {
			warnings = append(warnings, "no delegation of the last 30 days was for "+r.CapabilityID+advice)
		}
	}
	if r.UserID != "" {
		if used, err := s.opts.Ledger.HasUsage(ctx, ledger.Filter{UserID: r.UserID}); !used && err == nil {
			warnings = append(warnings, "no delegation was ever made for that user"+advice)
		}
	}
	return warnings
}

// Resume lifts a suspension, and returns it. The reason may be empty. Work that was stopped stays so.
func (s *Service) Resume(_ context.Context, operator, id, reason string) (lifted ledger.Suspension, err error) {
	if fault := optionalReason(reason); fault != nil {
		return lifted, fault
	}
	err = s.act(func(j *judge) *protocol.Error {
		list := j.suspensions()
		i := slices.IndexFunc(list, func(s ledger.Suspension) bool { return s.ID == id })
		if i < 0 {
			return protocol.Errorf(protocol.CodeNotFound,
				"no suspension with this id is in force; it may have lapsed, or been lifted already")
		}
		lifted = list[i]
		j.Lift(id, suspensionEntry(audit.EventResume, audit.OperatorSigner(operator), lifted, reason))
		return nil
	})
	return lifted, err
}

// Suspensions lists the suspensions in force, oldest first.
func (s *Service) Suspensions(ctx context.Context) ([]ledger.Suspension, error) {
	list, err := s.opts.Ledger.Suspensions(ctx)
	now := s.opts.Clock()
	return slices.DeleteFunc(list, func(s ledger.Suspension) bool { return s.Lapsed(now) }), err
}

// suspensions returns those in force. It first lifts those that have lapsed, so that the audit log shows a lapse
// before any ALLOW that follows from it.
func (j *judge) suspensions() []ledger.Suspension {
	for _, s := range j.Suspensions() {
		if s.Lapsed(j.Now) {
			j.Lift(s.ID, suspensionEntry(audit.EventLapse, protocol.GovernanceID, s, "its time is over"))
		}
	}
	return j.Suspensions()
}

// suspensionEntry returns the audit entry for an event of s. It uses only fields that the entry's hash covers.
func suspensionEntry(event audit.Event, signer string, s ledger.Suspension, reason string) audit.Entry {
	return audit.Entry{
		Event: event, Signer: signer, RuleID: s.ID, Reason: reason,
		Delegate: s.App, CapabilityID: s.CapabilityID, User: audit.User{UserHash: s.UserHash},
	}
}

// target is the work that a suspension or a removal is about. An empty field matches everything.
type target struct{ app, capabilityID, userID string }

// matches reports whether the hop d itself agrees with every field. The app may be anywhere from d's originator to
// its delegate. It is false for nil.
func (t target) matches(d *ledger.Delegation) bool {
	return d != nil &&
		(t.capabilityID == "" || t.capabilityID == d.CapabilityID) &&
		(t.userID == "" || t.userID == d.User.UserID) &&
		(t.app == "" || t.app == d.Delegate || t.app == d.Originator || t.app == senderOf(d))
}

// senderOf returns the app that sent d. An allowed chain has two hops at most, so no other app stands between.
func senderOf(d *ledger.Delegation) string {
	if d.Terms.ParentID == "" {
		return d.Originator
	}
	return d.Key.ID().Chain(d.Originator).Sender()
}

// rootOf returns the root above d. It is nil if d is a root, or if its root is no longer kept.
func (j *judge) rootOf(d *ledger.Delegation) *ledger.Delegation {
	if d.Terms.ParentID == "" {
		return nil
	}
	return j.Get(ledger.KeyOf(d.Originator, d.Key.ID().Root()))
}

// checkNotStopped returns a denial if d was stopped, or if a suspension matches it or its root, and otherwise nil.
// The denial has no time to retry, so the sender gives up. It leaves out the operator's reason and what was
// suspended, because it travels to other apps.
func (j *judge) checkNotStopped(d *ledger.Delegation) *protocol.Decision {
	if list := j.suspensions(); len(list) > 0 {
		root := j.rootOf(d)
		for i := range list {
			if t := (target{list[i].App, list[i].CapabilityID, list[i].UserID}); t.matches(d) || t.matches(root) {
				return deny(protocol.ReasonSuspended,
					"an operator has suspended this work (%s); `imdp suspensions` at governance says why", list[i].ID)
			}
		}
	}
	if wasStopped(d) {
		return deny(protocol.ReasonSuspended, "governance has stopped this delegation")
	}
	return nil
}
