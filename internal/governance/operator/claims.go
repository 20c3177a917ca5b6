package operator

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"imdp/internal/platform/config"
	"imdp/internal/protocol"
)

// The names of people who signed in with OpenID Connect begin with these. No name in the config has a colon, and no
// email address that is used as a name has one, so the three kinds of name cannot be confused.
const (
	emailPrefix   = "oidc:"
	subjectPrefix = "oidc:sub:"
)

// claims are the members of an ID token.
type claims map[string]json.RawMessage

func (c claims) operator(settings *config.SignIn, subject string) (Operator, error) {
	if subject == "" || !protocol.ValidLabel(subjectPrefix+subject) {
		return Operator{}, errors.New("the ID token's subject is empty, too long, or not plain text")
	}
	groups, err := c.groups(settings.GroupsClaim)
	if err != nil {
		return Operator{}, err
	}
	return Operator{Name: c.name(subject), Subject: subject, Groups: groups, Roles: RolesOf(settings, groups)}, nil
}

// name uses the email address only if the issuer has verified it. At many issuers people can type in any address.
func (c claims) name(subject string) string {
	var email string
	// Some issuers write this boolean as a string.
	verified := strings.Trim(string(c["email_verified"]), `"`) == "true"
	if verified && json.Unmarshal(c["email"], &email) == nil &&
		strings.Contains(email, "@") && !strings.Contains(email, ":") && protocol.ValidLabel(emailPrefix+email) {
		return emailPrefix + email
	}
	return subjectPrefix + subject
}

// groups reads a claim that holds a list of strings or one string. It drops names that no config could hold.
func (c claims) groups(claim string) ([]string, error) {
	raw, ok := c[claim]
	if !ok {
		return nil, nil
	}
	var groups []string
	if json.Unmarshal(raw, &groups) != nil {
		groups = make([]string, 1)
		if json.Unmarshal(raw, &groups[0]) != nil {
			return nil, fmt.Errorf("the claim %q is neither a string nor a list of strings; see sign_in.groups_claim",
				claim)
		}
	}
	return slices.DeleteFunc(groups, func(group string) bool { return group == "" || !protocol.ValidLabel(group) }), nil
}
