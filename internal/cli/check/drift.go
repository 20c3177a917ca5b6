package check

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"imdp/internal/capability/manifest"
	"imdp/internal/protocol"
	"imdp/internal/sidecar/backend"
)

// members is a JSON object whose values are left as they were written.
type members map[string]protocol.Raw

// objectSchema holds the keywords that say which fields an object has.
type objectSchema struct {
	Properties members  `json:"properties"`
	Required   []string `json:"required"`
}

// compareSchemas says how a capability's schemas differ from those of its MCP tool. A manifest may leave out an
// optional argument on purpose, to withhold it, so that is described in withheld and is not counted as drift.
func compareSchemas(c *manifest.Capability, tool backend.Offer) (drift, withheld string) {
	var declared, offered objectSchema
	_ = protocol.Unmarshal(tool.InputSchema, &offered) // A schema of another shape names no fields.
	input := c.Input(c.Run.MCP.Arguments)
	switch {
	case input == nil:
		// The whole context is the arguments, so each context type is one of them.
		declared.Properties = members{}
		for _, input := range c.Inputs {
			declared.Properties[input.ContextType] = input.Schema
		}
	case input.Schema == nil:
		declared = offered
	default:
		_ = protocol.Unmarshal(input.Schema, &declared)
	}
	var leftOut []string
	for _, name := range slices.Sorted(maps.Keys(offered.Properties)) {
		if _, ok := declared.Properties[name]; ok {
			continue
		}
		if slices.Contains(offered.Required, name) {
			return fmt.Sprintf("the tool requires the argument %q, which the manifest lacks", name), ""
		}
		leftOut = append(leftOut, name)
	}
	if input != nil {
		if at, differs := difference(input.Schema, tool.InputSchema, "", leftOut); differs {
			return "the tool's input schema differs from the manifest's at " + at, ""
		}
	}
	if at, differs := difference(c.Output.Schema, tool.OutputSchema, "", nil); differs {
		return "the tool's output schema differs from the manifest's at " + at, ""
	}
	if len(leftOut) > 0 {
		withheld = "the manifest withholds the tool's optional arguments " + strings.Join(leftOut, ", ")
	}
	return "", withheld
}

// annotations are keywords that are written for readers, and do not change which values a schema accepts.
var annotations = []string{"title", "description", "examples", "$comment"}

// difference finds the first place, below path, at which two schemas differ in more than their annotations and the
// properties named in leftOut. If either side has no schema at all, there is no difference.
func difference(declared, offered protocol.Raw, path string, leftOut []string) (at string, differs bool) {
	if path == "" && (declared == nil || offered == nil) {
		return "", false
	}
	ours, theirs := partsOf(declared, path), partsOf(offered, path)
	if ours == nil || theirs == nil || declared.IsObject() != offered.IsObject() {
		return path, !backend.SameJSON(declared, offered)
	}
	keys := slices.Concat(slices.Collect(maps.Keys(ours)), slices.Collect(maps.Keys(theirs)))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		isAnnotation := slices.Contains(annotations, key) && !strings.HasSuffix(path, "/properties")
		if isAnnotation || path == "/properties" && slices.Contains(leftOut, key) {
			continue
		}
		if at, differs := difference(ours[key], theirs[key], path+"/"+key, leftOut); differs {
			return at, true
		}
	}
	return "", false
}

// partsOf returns the members of an object, or the items of a list by their positions. It returns nil for any other
// value. The items of a list whose order means nothing are sorted first.
func partsOf(value protocol.Raw, path string) members {
	var parts members
	var items []protocol.Raw
	if protocol.Unmarshal(value, &parts) == nil || protocol.Unmarshal(value, &items) != nil {
		return parts
	}
	switch path[strings.LastIndex(path, "/")+1:] {
	case "required", "enum", "type":
		slices.SortFunc(items, func(a, b protocol.Raw) int { return bytes.Compare(a, b) })
	}
	parts = members{}
	for i, item := range items {
		parts[strconv.Itoa(i)] = item
	}
	return parts
}
