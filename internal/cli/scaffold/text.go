package scaffold

import (
	"embed"
	"fmt"
	"strings"

	"imdp/internal/platform/yamlfile"
)

const starterCapability = "echo"

//go:embed templates
var templates embed.FS

// fill returns a template with its {names} replaced. pairs holds a name, its value, the next name, and so on.
func fill(template string, pairs ...string) []byte {
	text, _ := templates.ReadFile("templates/" + template) // Embedded, so it is there.
	return []byte(strings.NewReplacer(pairs...).Replace(string(text)))
}

// inList quotes a secret's reference, if needed, so that it can be written between [ and ].
func inList(reference string) string {
	if strings.ContainsAny(reference, ",[]{}?") {
		return fmt.Sprintf("%q", reference)
	}
	return yamlfile.Quote(reference)
}

func peerItem(peer *app, key string) string {
	return fmt.Sprintf("- app_id: %s\n  url: %s\n  keys: [%s]\n",
		yamlfile.Quote(peer.id), yamlfile.Quote(peer.url), inList(key))
}

func appItem(id, key string) string {
	return fmt.Sprintf("- app_id: %s\n  keys: [%s]\n", yamlfile.Quote(id), inList(key))
}

// ruleItems allows the starter capability of each of the apps, one rule to an app.
func ruleItems(apps []*app, indent string) string {
	var items strings.Builder
	for _, to := range apps {
		fmt.Fprintf(&items,
			"%[1]s- id: %[2]s\n%[1]s  to: %[3]s\n%[1]s  capabilities: [%[4]s]\n%[1]s  context_types: [message]\n",
			indent, ruleID(to), yamlfile.Quote(to.id), starterCapability)
	}
	return items.String()
}

func ruleID(to *app) string { return starterCapability + "-" + to.id }

func originatorItem(id string, delegates []*app) string {
	return fmt.Sprintf(`- app_id: %s
  consent_tier: 0
  models: []
  budget: {tokens: 1000000, per: 24h, default_max_tokens: 10000}
  rate: {delegations: 600, per: 1m}
  may_delegate:
%s`, yamlfile.Quote(id), ruleItems(delegates, "    "))
}
