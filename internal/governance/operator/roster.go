package operator

import (
	"slices"
	"sync/atomic"

	"imdp/internal/platform/config"
	"imdp/internal/platform/httpx"
)

// Roster holds the operators of the config that is in force. Its zero value admits nobody.
type Roster struct{ access atomic.Pointer[config.Access] }

// Replace puts other operators in force, from the next request on.
func (r *Roster) Replace(access config.Access) { r.access.Store(&access) }

func (r *Roster) current() config.Access {
	if access := r.access.Load(); access != nil {
		return *access
	}
	return config.Access{}
}

// Holder returns the operator whose token this is.
func (r *Roster) Holder(token string) (Operator, bool) {
	return r.Find(func(known string) bool { return httpx.TokenMatches(token, known) })
}

// Find returns the operator whose token matches.
func (r *Roster) Find(matches func(token string) bool) (Operator, bool) {
	for _, o := range r.current().Operators {
		if matches(string(o.Token)) {
			return Operator{Name: o.Name, Subject: o.Subject, Roles: o.Roles, Groups: o.Groups}, true
		}
	}
	return Operator{}, false
}

// HasTokens reports whether any operator has a token.
func (r *Roster) HasTokens() bool { return len(r.current().Operators) > 0 }

// SignIn returns the settings for OpenID Connect, or nil if there are none.
func (r *Roster) SignIn() *config.SignIn { return r.current().SignIn }

// RolesOf returns the roles that the settings give to the groups, in rising order.
func RolesOf(settings *config.SignIn, groups []string) (roles []Role) {
	for _, role := range config.Roles {
		hasRole := func(group string) bool { return slices.Contains(settings.Roles[group], role) }
		if slices.ContainsFunc(groups, hasRole) {
			roles = append(roles, role)
		}
	}
	return roles
}
