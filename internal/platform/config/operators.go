package config

import (
	"cmp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
)

// Role says what an operator may do at governance.
type Role string

// The roles.
const (
	RoleViewer   Role = "viewer"
	RoleOperator Role = "operator"
	RoleAdmin    Role = "admin"
)

// Roles lists the roles in rising order. Each may do all that those before it may.
var Roles = []Role{RoleViewer, RoleOperator, RoleAdmin}

// LocalOperator is the name of the admin who holds local.token.
const LocalOperator = "local"

// Access says who may use governance's local API and its console.
type Access struct {
	// Operators begins with LocalOperator, if local.token is set.
	Operators []Operator
	// SignIn is nil unless people may sign in to the console with OpenID Connect.
	SignIn *SignIn
}

// Operator is a person or a program that has a token of its own.
type Operator struct {
	Name string
	// Subject is the user id under which work is done for this person, if that is not Name.
	Subject string
	Token   Secret
	Roles   []Role
	Groups  []string
}

// SignIn names an OpenID Connect issuer, and gives roles to its groups.
type SignIn struct {
	// Issuer is kept as it was written, because it must equal the issuer's own name, final slash included.
	Issuer       string
	ClientID     string
	ClientSecret Secret
	// Scopes is nil if the console is to choose them.
	Scopes      []string
	GroupsClaim string
	// Roles maps a group to its roles.
	Roles map[string][]Role
	// AllowPlaintext is allow_plaintext, which also applies to the endpoints that the issuer names.
	AllowPlaintext bool
}

// LoadAccess reads only who may use the governance server, and ignores faults in the values of all other settings. An
// unknown key is an error, because a misspelt `operators` would shut everyone out. Flags may be nil.
func LoadAccess(path string, flags *pflag.FlagSet) (Access, error) {
	l, err := newLoader(path, flags)
	rest, restErr := newLoader(path, flags)
	if err := cmp.Or(err, restErr); err != nil {
		return Access{}, err
	}
	// The other settings are read only so that no token can equal another party's secret.
	rest.common(governanceRole, protocol.GovernanceID)
	rest.apps()
	l.holders = rest.holders
	l.AllowPlaintext = rest.AllowPlaintext

	l.checkKeys(governanceRole)
	access := l.access(l.token("local.token"))
	return access, l.file.Err()
}

// access reads `operators` and `sign_in`. The token is local.token, which may be empty.
func (l *loader) access(token Secret) Access {
	a := Access{SignIn: l.signIn(l.root.Get("sign_in"))}
	if token != "" {
		a.Operators = []Operator{{Name: LocalOperator, Token: token, Roles: []Role{RoleAdmin}}}
	}
	names := yamlfile.Distinct{}
	for _, v := range l.root.Get("operators").List() {
		operator := l.operator(v)
		names.Add(v.Get("name"), strings.ToLower(operator.Name))
		a.Operators = append(a.Operators, operator)
	}
	if len(a.Operators) == 0 && a.SignIn == nil {
		l.setting("local.token").Required("the audit log and the console need one, as file:PATH or env:NAME, " +
			"unless there are `operators` or `sign_in`")
	}
	return a
}

func (l *loader) operator(v yamlfile.Value) Operator {
	v.Keys("name", "subject", "token", "roles", "groups")
	name := v.Get("name").Required("give the name that the audit log is to show")
	token := v.Get("token").Required("give the operator a token of their own, as file:PATH or env:NAME")
	operator := Operator{
		Name:   name.Label(),
		Token:  l.claim(token, l.Token(token, MinSecretLength), token.Key()),
		Roles:  roles(v.Get("roles")),
		Groups: v.Get("groups").Strings(yamlfile.Value.Label),
	}
	if subject := v.Get("subject"); subject.IsSet() {
		operator.Subject = strings.TrimSpace(subject.Label())
	}
	switch {
	case strings.EqualFold(operator.Name, LocalOperator):
		name.Problem("%q is the name of whoever holds local.token; choose another", LocalOperator)
	case strings.Contains(operator.Name, ":"):
		name.Problem("must have no colon, which marks the names that come from `sign_in`")
	case strings.TrimSpace(operator.Name) != operator.Name:
		name.Problem("must not begin or end with a space")
	}
	return operator
}

func roles(list yamlfile.Value) (roles []Role) {
	for _, v := range list.List() {
		role := Role(strings.ToLower(v.Text()))
		if !slices.Contains(Roles, role) {
			v.Problem("must be one of viewer, operator, admin")
		}
		roles = append(roles, role)
	}
	return roles
}

func (l *loader) signIn(v yamlfile.Value) *SignIn {
	if !v.IsSet() {
		return nil
	}
	v.Keys("issuer", "client_id", "client_secret", "roles", "groups_claim", "scopes")
	secret := l.setting("sign_in.client_secret").
		Required("give the secret that the issuer made, as file:PATH or env:NAME")
	s := &SignIn{
		Issuer: l.partyURL(l.setting("sign_in.issuer").Required("give the URL of the OpenID Connect issuer")),
		ClientID: l.setting("sign_in.client_id").
			Required("give the id under which the issuer knows the console").
			Label(),
		// The issuer chooses this secret, and so its length.
		ClientSecret:   l.claim(secret, l.Token(secret, 1), secret.Key()),
		Scopes:         v.Get("scopes").Strings(yamlfile.Value.Label),
		GroupsClaim:    "groups",
		Roles:          map[string][]Role{},
		AllowPlaintext: l.AllowPlaintext,
	}
	if claim := l.setting("sign_in.groups_claim"); claim.IsSet() {
		s.GroupsClaim = claim.Label()
	}
	for group, list := range v.Get("roles").Members() {
		if group == "" || !protocol.ValidLabel(group) {
			list.Problem("a group's name must be %s, and not empty", protocol.LabelRule)
		}
		s.Roles[group] = roles(list)
	}
	if len(s.Roles) == 0 {
		v.Get("roles").Problem("gives no group a role, so nobody could sign in; write, for example, {sre: [operator]}")
	}
	return s
}
