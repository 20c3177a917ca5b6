package check

import (
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"imdp/internal/capability/manifest"
	"imdp/internal/platform/yamlfile"
)

// checkFactPointers finds a fact that is absent from every scoped context. That a pointer starts with one of the
// capability's inputs has been checked when the manifest was loaded.
func (r *Report) checkFactPointers(path string, m *manifest.Manifest) {
	if !slices.ContainsFunc(m.Capabilities, func(c *manifest.Capability) bool { return len(c.Facts) > 0 }) {
		return
	}
	file, err := yamlfile.Read(path)
	if r.failed(path, err) {
		return
	}
	for _, item := range file.Root().Get("capabilities").List() {
		c := m.Find(item.Get("capability_id").Text())
		if c == nil {
			continue
		}
		for name, pointer := range c.Facts {
			keys := slices.Collect(jsontext.Pointer(pointer).Tokens())
			for _, input := range c.ScopeInputs() {
				if input.Type == keys[0] && !input.Schema.CanHold(keys[1:]) {
					r.problem(item.Get("facts").Get(name),
						"the schema of %s keeps nothing at %s, so the fact is always absent; "+
							"correct the pointer, or declare the field in the schema",
						input.Type, pointer)
				}
			}
		}
	}
}
