package config

import (
	"encoding/base64"
	"slices"
	"strings"

	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
)

const (
	// maxReceivers bounds the rows that one event adds to its commit.
	maxReceivers = 16
	// Standard Webhooks gives the form and the size of a secret.
	webhookSecretPrefix = "whsec_"
	minWebhookKey       = 24
	maxWebhookKey       = 64
	makeWebhookSecret   = "`echo whsec_$(openssl rand -base64 32)` makes one"
)

// Receiver is an entry of `notify`.
type Receiver struct {
	// Name is the entry's key in the file, such as notify[0].
	Name string
	// URL is a secret because whoever knows a chat tool's URL can post there.
	URL Secret
	// Key is the decoded secret.
	Key    Secret
	Events []protocol.EventType
}

// receivers reads `notify` for a daemon that has the given events.
func (l *loader) receivers(known []protocol.EventType) (receivers []Receiver) {
	list := l.root.Get("notify")
	names := map[Secret]string{}
	for _, v := range list.List() {
		url := v.Keys("url", "secret", "events").Get("url").Required("give the URL to post to")
		r := Receiver{
			Name:   v.Key(),
			URL:    Secret(l.AgentURL(url)),
			Key:    l.webhookKey(v.Get("secret")),
			Events: events(v.Get("events"), known),
		}
		if first, repeated := names[r.URL]; repeated {
			url.Problem("is also the URL of %s; list all its events in one entry", first)
		}
		names[r.URL] = r.Name
		receivers = append(receivers, r)
	}
	if len(receivers) > maxReceivers {
		list.Problem("has %d receivers, and may have at most %d", len(receivers), maxReceivers)
	}
	return receivers
}

func (l *loader) webhookKey(v yamlfile.Value) Secret {
	secret := l.secret(v.Required("give the signing secret, as file:PATH or env:NAME; "+makeWebhookSecret), 0)
	encoded, hasPrefix := strings.CutPrefix(string(secret), webhookSecretPrefix)
	key, err := base64.StdEncoding.DecodeString(encoded)
	if !hasPrefix || err != nil {
		v.Problem("must be %s followed by base64; %s", webhookSecretPrefix, makeWebhookSecret)
	} else if len(key) < minWebhookKey || len(key) > maxWebhookKey {
		v.Problem("encodes %d bytes and needs %d to %d; %s", len(key), minWebhookKey, maxWebhookKey, makeWebhookSecret)
	}
	l.claim(v, secret, "notify")
	return Secret(key)
}

// events reads a receiver's events. Without the key it gets all that are known.
func events(list yamlfile.Value, known []protocol.EventType) (chosen []protocol.EventType) {
	if !list.IsSet() {
		return known
	}
	for _, v := range list.List() {
		event := protocol.EventType(v.Text())
		if !slices.Contains(known, event) {
			v.Problem("is not an event of this daemon, which has %v", known)
		} else if !slices.Contains(chosen, event) {
			chosen = append(chosen, event)
		}
	}
	if list.IsList() && len(list.List()) == 0 {
		list.Problem("is empty; choose from %v, or leave it out to get all", known)
	}
	return chosen
}
