package yamlfile

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v3"

	"imdp/internal/protocol"
	"imdp/internal/protocol/identity"
)

// Text returns a scalar as it was spelt, so 1.10 and 007 are not changed. It returns "" if the value is absent.
func (v Value) Text() string {
	const problem = "must be one value, not a list or a mapping; quote text that holds `: ` or starts with [ or {"
	if !v.expect(yaml.ScalarNode, problem) || v.refusePrivateKey() {
		return ""
	}
	return v.node.source.Value
}

// refusePrivateKey records a problem, and reports true, if a scalar of the file holds a private key. This keeps a key
// from being published in a label, a URL or a schema.
func (v Value) refusePrivateKey() bool {
	if v.Overridden() || !identity.HoldsPrivate(v.node.source.Value) {
		return false
	}
	v.Problem("is a private key, which is never written in this file; `identity` takes file:PATH or env:NAME, " +
		"and `public_keys` takes what `imdp keygen --public FILE` prints")
	return true
}

// Name is a required app id, capability id or context type.
func (v Value) Name() string {
	name := v.Required("give a name of " + protocol.NameRule).Text()
	if !protocol.ValidName(name) {
		v.Problem("must be %s", protocol.NameRule)
	}
	return name
}

// Label is required free text, such as the name of a model.
func (v Value) Label() string {
	label := v.Text()
	if label == "" || !protocol.ValidLabel(label) {
		v.Problem("must be %s, and not empty", protocol.LabelRule)
	}
	return label
}

// Strings reads each item of a list of at most protocol.MaxListLength. It is nil for an empty list.
func (v Value) Strings(read func(Value) string) []string {
	items := v.List()
	if len(items) > protocol.MaxListLength {
		v.Problem("has %d items; the limit is %d", len(items), protocol.MaxListLength)
		return nil
	}
	var texts []string
	for _, item := range items {
		texts = append(texts, read(item))
	}
	return texts
}

// Path is the absolute form of a path, or "" if absent.
func (v Value) Path() string {
	if path := v.Text(); path != "" {
		return v.Abs(path)
	}
	return ""
}

// OneOf returns the value, which must be one of the choices. The first choice is the default.
func (v Value) OneOf(choices ...string) string {
	choice := cmp.Or(strings.ToLower(v.Text()), choices[0])
	if !slices.Contains(choices, choice) {
		v.Problem("must be one of %s", strings.Join(choices, ", "))
	}
	return choice
}

// Bool is true or false, in any of YAML's usual spellings.
func (v Value) Bool(absent bool) bool {
	switch strings.ToLower(v.Text()) {
	case "true", "yes", "on", "1":
		return true
	case "false", "no", "off", "0":
		return false
	}
	if v.IsSet() {
		v.Problem("must be true or false")
	}
	return absent
}

// Int reads a whole number from least to most. It returns absent if there is no value.
func (v Value) Int(absent, least, most int) int {
	if n := v.Count(int64(least), int64(most)); n != nil {
		return int(*n)
	}
	return absent
}

// Count is like Int, but returns nil if there is no value.
func (v Value) Count(least, most int64) *int64 {
	if !v.IsSet() {
		return nil
	}
	digits := strings.ReplaceAll(v.Text(), "_", "")
	n, err := strconv.ParseInt(digits, 10, 64)
	// YAML versions disagree on whether a leading zero means octal.
	if err != nil || n < least || n > most || len(digits) > 1 && digits[0] == '0' {
		v.Problem("must be a whole number from %d to %d, in plain digits with no leading zero", least, most)
		return nil
	}
	return &n
}

// Duration reads a duration with its unit, which must not be shorter than least.
func (v Value) Duration(absent, least time.Duration) time.Duration {
	if !v.IsSet() {
		return absent
	}
	d, err := ParseDuration(strings.ReplaceAll(v.Text(), " ", ""))
	switch {
	case err != nil:
		v.Problem("must be a duration with its unit, such as 500ms, 30s, 5m, 24h or 7d")
	case d < least:
		v.Problem("must be at least %s", least)
	default:
		return d
	}
	return absent
}

// ParseDuration adds days, as in 7d or 1d12h, to the units of the standard library.
func ParseDuration(text string) (time.Duration, error) {
	days, rest, ok := strings.Cut(text, "d")
	if !ok {
		return time.ParseDuration(text)
	}
	n, err := strconv.ParseFloat(days, 64)
	if err != nil {
		return 0, err
	}
	return time.ParseDuration(strconv.FormatFloat(n*24, 'f', -1, 64) + "h" + rest)
}

// Size is a number of bytes from least to most, such as 16MiB.
func (v Value) Size(absent, least, most int64) int64 {
	if !v.IsSet() {
		return absent
	}
	n, err := humanize.ParseBytes(v.Text())
	// The library drops commas, which would read 1,5MiB as 15MiB.
	if err != nil || strings.Contains(v.Text(), ",") || n > math.MaxInt64 || int64(n) < least || int64(n) > most {
		v.Problem("must be a size from %s to %s, written like 16MiB",
			humanize.IBytes(uint64(least)), humanize.IBytes(uint64(most)))
		return absent
	}
	return int64(n)
}

// Distinct finds names that are given twice. It maps each to its first line.
type Distinct map[string]int

// Add records a problem at v if name was added before.
func (d Distinct) Add(v Value, name string) {
	if line, ok := d[name]; ok {
		v.Problem("%q is already on line %d; merge the two, or rename one", name, line)
		return
	}
	d[name] = v.line
}
