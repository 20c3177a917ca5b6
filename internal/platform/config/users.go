package config

import "imdp/internal/platform/yamlfile"

// Users names the OpenID Connect issuer whose tokens say on whose behalf work is done.
type Users struct {
	// Issuer is kept as it was written, because it must equal the issuer's own name, final slash included.
	Issuer   string
	Audience string
	// Required denies a root delegation that has no token.
	Required bool
	// Claims names the claims that are kept and that conditions see. Nil means all.
	Claims []string
	// AllowPlaintext is allow_plaintext, which also applies to the endpoints that the issuer names.
	AllowPlaintext bool
}

func (l *loader) users(v yamlfile.Value) *Users {
	v.Keys("issuer", "audience", "required", "claims")
	issuer, audience, required := l.setting("users.issuer"), l.setting("users.audience"), l.setting("users.required")
	if !v.IsSet() && !issuer.IsSet() && !audience.IsSet() && !required.IsSet() {
		return nil
	}
	u := &Users{
		Issuer: l.partyURL(
			issuer.Required("give the URL of the OpenID Connect issuer, as in the tokens' `iss`"),
		),
		Audience:       audience.Required("give the `aud` that the issuer puts in tokens for this mesh").Label(),
		Required:       required.Bool(false),
		AllowPlaintext: l.AllowPlaintext,
	}
	if claims := v.Get("claims"); claims.IsSet() {
		u.Claims = append([]string{}, claims.Strings(yamlfile.Value.Label)...)
	}
	return u
}
