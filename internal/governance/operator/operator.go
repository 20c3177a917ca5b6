// Package operator knows who may use governance's local API and its console, and what each of them may do.
package operator

import (
	"context"
	"slices"
	"strings"

	"imdp/internal/platform/config"
	"imdp/internal/protocol"
)

// Role says what an operator may do. Each role includes those before it.
type Role = config.Role

// The roles.
const (
	// Viewer reads everything.
	Viewer = config.RoleViewer
	// Stopper is the role `operator`, which also stops work.
	Stopper = config.RoleOperator
	// Admin also erases users and corrects charges.
	Admin = config.RoleAdmin
)

// Operator is someone who has shown a valid token, or has signed in to the console.
type Operator struct {
	// Name is what the audit log shows.
	Name string `json:"name"`
	// Subject is the issuer's id of someone who signed in with OpenID Connect, or the `subject` in the config.
	Subject string   `json:"subject,omitzero"`
	Roles   []Role   `json:"roles"`
	Groups  []string `json:"groups"`
}

// Has reports whether the operator has the role, or one that includes it.
func (o Operator) Has(role Role) bool {
	rank := slices.Index(config.Roles, role)
	return rank >= 0 && slices.ContainsFunc(o.Roles, func(r Role) bool { return slices.Index(config.Roles, r) >= rank })
}

// Need returns an error that names the role, unless the operator has it.
func (o Operator) Need(role Role) *protocol.Error {
	if o.Has(role) {
		return nil
	}
	return protocol.Errorf(protocol.CodeForbidden, "this needs the role %s, which %s does not have", role, o.Name)
}

// Is reports whether a user's id names the operator: by name, by subject, or by the email address in the name. Case is
// ignored, because the safe mistake is to take two people for one.
func (o Operator) Is(userID string) bool {
	names := []string{o.Name, o.Subject, strings.TrimPrefix(o.Name, emailPrefix)}
	userID = strings.TrimSpace(userID)
	return userID != "" && slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, userID) })
}

type contextKey struct{}

// With returns a context that carries the operator.
func With(ctx context.Context, o Operator) context.Context {
	return context.WithValue(ctx, contextKey{}, o)
}

// From returns the operator who made a request. If there is none, the result has no name and no role.
func From(ctx context.Context) Operator {
	o, _ := ctx.Value(contextKey{}).(Operator)
	return o
}
