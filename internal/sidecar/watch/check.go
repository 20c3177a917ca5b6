package watch

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"imdp/internal/platform/config"
	"imdp/internal/protocol"
	"imdp/internal/protocol/identity"
)

// maxProblems bounds what is logged and shown of one directory.
const maxProblems = 100

// check returns, by app id, the entries of a directory that can be peers of a sidecar, and says what is wrong with
// the others. An app that only shares secrets is in neither list.
func check(apps []protocol.DirectoryApp, c *config.Sidecar) (usable map[string]config.Endpoint, problems []string) {
	checker := newChecker(apps, c)
	usable = map[string]config.Endpoint{}
	for _, app := range apps {
		var err error
		if app.AppID == c.AppID {
			err = checker.own(app)
		} else if len(app.PublicKeys) > 0 {
			var endpoint config.Endpoint
			if endpoint, err = checker.peer(app); err == nil {
				usable[app.AppID] = endpoint
			}
		}
		if err != nil && len(problems) < maxProblems {
			problems = append(problems, identity.Redact(protocol.Label(app.AppID)+": "+err.Error()))
		}
	}
	return usable, slices.Compact(problems)
}

type checker struct {
	config *config.Sidecar
	// entries counts the entries of each app id, and owners lists the parties that have each key.
	entries map[string]int
	owners  map[identity.Public][]string
	// parsed holds each key that could be read, by its text.
	parsed     map[string]identity.Public
	configured map[string]bool
}

func newChecker(apps []protocol.DirectoryApp, c *config.Sidecar) *checker {
	k := &checker{
		config: c, entries: map[string]int{}, owners: map[identity.Public][]string{},
		parsed: map[string]identity.Public{}, configured: map[string]bool{},
	}
	for _, key := range identity.PublicKeys(c.Identity) {
		k.owners[key] = []string{c.AppID}
	}
	for _, key := range c.Governance.PublicKeys {
		k.owners[key] = []string{protocol.GovernanceID}
	}
	for _, peer := range c.Peers {
		k.configured[peer.AppID] = true
	}
	for _, app := range apps {
		k.entries[app.AppID]++
		for _, text := range app.PublicKeys[:min(len(app.PublicKeys), identity.MaxKeys)] {
			if key, err := identity.ParsePublic(text); err == nil {
				k.parsed[text] = key
				k.owners[key] = append(k.owners[key], app.AppID)
			}
		}
	}
	return k
}

func (k *checker) peer(app protocol.DirectoryApp) (endpoint config.Endpoint, _ error) {
	switch {
	case !protocol.ValidName(app.AppID) || app.AppID == protocol.GovernanceID:
		return endpoint, errors.New("is not a valid app id")
	case k.entries[app.AppID] > 1:
		return endpoint, errors.New("is listed more than once")
	case len(app.PublicKeys) > identity.MaxKeys:
		return endpoint, fmt.Errorf("has more than %d public keys", identity.MaxKeys)
	}
	for _, text := range app.PublicKeys {
		key, ok := k.parsed[text]
		if !ok {
			_, err := identity.ParsePublic(text)
			return endpoint, fmt.Errorf("one of its public keys %w", err)
		}
		if at := slices.IndexFunc(k.owners[key], func(owner string) bool { return owner != app.AppID }); at >= 0 {
			return endpoint, fmt.Errorf("has the same public key as %s", protocol.Label(k.owners[key][at]))
		}
		endpoint.PublicKeys = append(endpoint.PublicKeys, key)
	}
	if k.configured[app.AppID] {
		// The entry in `peers` gives the URL.
		return endpoint, nil
	}
	if err := config.CheckPartyURL(app.URL, k.config.AllowPlaintext); err != nil {
		return endpoint, fmt.Errorf("its url %w", err)
	}
	endpoint.URL = strings.TrimRight(app.URL, "/")
	return endpoint, nil
}

// own checks that peers who follow the directory can talk to this sidecar. While it is listed with no public key, it
// is still on shared keys, which is no fault.
func (k *checker) own(app protocol.DirectoryApp) error {
	if len(app.PublicKeys) == 0 {
		return nil
	}
	own := identity.PublicKeys(k.config.Identity)
	if !slices.Contains(own, k.parsed[app.PublicKeys[0]]) {
		return fmt.Errorf("peers sign for the public key %s, which is not that of any `identity` of this sidecar",
			protocol.Label(app.PublicKeys[0]))
	}
	if !slices.ContainsFunc(app.PublicKeys, func(text string) bool { return k.parsed[text] == own[0] }) {
		return fmt.Errorf("this sidecar signs with the identity %s, which is not among its `public_keys`", own[0])
	}
	if url := strings.TrimRight(app.URL, "/"); url != k.config.PublicURL {
		return fmt.Errorf("is listed with the url %s, but its `public_url` is %s, so peers will refuse its callback",
			protocol.Label(url), k.config.PublicURL)
	}
	return nil
}
