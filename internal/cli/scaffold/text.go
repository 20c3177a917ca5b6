package scaffold

import (
	"embed"
	"strconv"
	"strings"

	"imdp/internal/platform/yamlfile"
)

//go:embed templates
var templates embed.FS

// fill returns a template with its {names} replaced. pairs holds a name, its value, the next name, and so on.
func fill(template string, pairs ...string) []byte {
	text, _ := templates.ReadFile("templates/" + template) // Embedded, so it is there.
	return []byte(strings.NewReplacer(pairs...).Replace(string(text)))
}

// list writes keys, or references to them, as a YAML list in brackets.
func list(keys ...string) string {
	items := make([]string, len(keys))
	for i, key := range keys {
		items[i] = yamlfile.Quote(key)
		if strings.ContainsAny(key, ",[]{}?") {
			items[i] = strconv.Quote(key)
		}
	}
	return "[" + strings.Join(items, ", ") + "]"
}
