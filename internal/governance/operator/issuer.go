package operator

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
	"golang.org/x/sync/singleflight"

	"imdp/internal/governance/issuer"
	"imdp/internal/platform/config"
	"imdp/internal/protocol"
)

// discoveryLife is how long the issuer's endpoints are used before they are fetched again.
const discoveryLife = 10 * time.Minute

// Issuer signs people in with OpenID Connect, by the code flow with PKCE. It calls the issuer only when someone signs
// in, so nothing else depends on the issuer being up.
type Issuer struct {
	// Transport carries every call to the issuer.
	Transport http.RoundTripper

	known    atomic.Pointer[discovery]
	fetching singleflight.Group
}

// Attempt holds the values of one sign-in. Begin and Finish must get the same ones, but may run on different replicas.
type Attempt struct{ RedirectURL, State, Nonce, Verifier string }

// discovery is what the issuer says about itself.
type discovery struct {
	settings *config.SignIn
	at       time.Time
	client   *http.Client
	provider *oidc.Provider
	scopes   []string
}

// Begin returns the issuer's address to which the browser must go.
func (i *Issuer) Begin(settings *config.SignIn, a Attempt) (string, error) {
	d, err := i.discover(settings)
	if err != nil {
		return "", err
	}
	return d.oauth(a).AuthCodeURL(a.State, oidc.Nonce(a.Nonce), oauth2.S256ChallengeOption(a.Verifier)), nil
}

// Finish exchanges the code that the browser brought back, and returns who signed in. They may have no role.
func (i *Issuer) Finish(ctx context.Context, settings *config.SignIn, a Attempt, code string) (Operator, error) {
	d, err := i.discover(settings)
	if err != nil {
		return Operator{}, err
	}
	ctx = oidc.ClientContext(ctx, d.client)
	answer, err := d.oauth(a).Exchange(ctx, code, oauth2.VerifierOption(a.Verifier))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		// The rest of the answer is left out, because an issuer may repeat the client's secret in it.
		return Operator{}, fmt.Errorf("the issuer refused the code: %d %s",
			refusal.Response.StatusCode, protocol.Label(refusal.ErrorCode))
	}
	if err != nil {
		return Operator{}, err
	}
	raw, _ := answer.Extra("id_token").(string)
	token, err := d.provider.Verifier(&oidc.Config{ClientID: settings.ClientID}).Verify(ctx, raw)
	if err != nil {
		return Operator{}, err
	}
	if token.Nonce != a.Nonce {
		return Operator{}, errors.New("the ID token has the nonce of another sign-in")
	}
	var all claims
	if err := token.Claims(&all); err != nil {
		return Operator{}, err
	}
	return all.operator(settings, token.Subject)
}

func (d *discovery) oauth(a Attempt) *oauth2.Config {
	return &oauth2.Config{
		ClientID:     d.settings.ClientID,
		ClientSecret: string(d.settings.ClientSecret),
		Endpoint:     d.provider.Endpoint(),
		RedirectURL:  a.RedirectURL,
		Scopes:       d.scopes,
	}
}

// discover uses what it fetched earlier, unless that is old or the config has been reloaded.
func (i *Issuer) discover(settings *config.SignIn) (*discovery, error) {
	if d := i.known.Load(); d != nil && d.settings == settings && time.Since(d.at) < discoveryLife {
		return d, nil
	}
	fetched, err, _ := i.fetching.Do(fmt.Sprintf("%p", settings), func() (any, error) { return i.fetch(settings) })
	if err != nil {
		return nil, err
	}
	d, _ := fetched.(*discovery)
	i.known.Store(d)
	return d, nil
}

func (i *Issuer) fetch(settings *config.SignIn) (*discovery, error) {
	client := issuer.NewClient(i.Transport, settings.AllowPlaintext)
	provider, err := oidc.NewProvider(oidc.ClientContext(context.Background(), client), settings.Issuer)
	if err != nil {
		return nil, err
	}
	// The browser calls this endpoint, so the transport never sees it.
	authorize, err := url.Parse(provider.Endpoint().AuthURL)
	if err != nil {
		return nil, err
	}
	if err := issuer.CheckScheme(authorize, settings.AllowPlaintext); err != nil {
		return nil, err
	}
	var offered struct {
		Scopes []string `json:"scopes_supported"`
	}
	if err := provider.Claims(&offered); err != nil {
		return nil, err
	}
	return &discovery{settings, time.Now(), client, provider, scopes(settings, offered.Scopes)}, nil
}

// scopes asks for "groups" only where it is offered: some issuers need it, and others refuse it.
func scopes(settings *config.SignIn, offered []string) []string {
	wanted := slices.Clone(settings.Scopes)
	if wanted == nil {
		wanted = []string{"email"}
		if slices.Contains(offered, "groups") {
			wanted = append(wanted, "groups")
		}
	}
	wanted = slices.DeleteFunc(wanted, func(scope string) bool { return scope == oidc.ScopeOpenID })
	return append([]string{oidc.ScopeOpenID}, wanted...)
}
