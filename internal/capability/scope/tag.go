package scope

import (
	"maps"
	"slices"
	"strings"
)

// findTag looks for a property that tells the object branches of a union apart: the one that OpenAPI's discriminator
// names, or else the first that is a constant text in the first branch.
func (g *graph) findTag(n *node, u *union) {
	branches := u.byKind[objectKind]
	if len(branches) < 2 {
		return
	}
	discriminator, _ := g.written(n)["discriminator"].(keywords)
	if name, ok := discriminator["propertyName"].(string); ok {
		mapping, _ := discriminator["mapping"].(keywords)
		if u.tagBy(name, func(branch *node) []string { return g.mappedTags(branch, mapping) }) {
			return
		}
	}
	for _, part := range branches[0].withAllOf() {
		for _, name := range slices.Sorted(maps.Keys(part.properties)) {
			if schema := part.properties[name].schema; schema != nil && len(schema.choices) == 1 {
				u.tagBy(name, func(*node) []string { return nil })
				return
			}
		}
	}
}

// maxTags is the most texts that may select one branch. It bounds the size of a union's table.
const maxTags = 16

// tagBy makes a property the union's tag, if every object branch declares it and has texts for it. A branch's texts are
// those of the property's const or enum. Unless that gives exactly one, those that mapped returns are preferred.
func (u *union) tagBy(name string, mapped func(branch *node) []string) bool {
	byTag := map[string][]*node{}
	for _, branch := range u.byKind[objectKind] {
		var texts []string
		declared := false
		for _, part := range branch.withAllOf() {
			p, named := part.properties[name]
			declared = declared || named
			if texts == nil && p.schema != nil && len(p.schema.choices) <= maxTags {
				texts = slices.Collect(maps.Keys(p.schema.choices))
			}
		}
		if fromMapping := mapped(branch); len(texts) != 1 && fromMapping != nil {
			texts = fromMapping
		}
		if !declared || len(texts) == 0 || len(texts) > maxTags {
			return false
		}
		for _, text := range texts {
			byTag[text] = append(byTag[text], branch)
		}
	}
	u.tag = name
	u.byTag = byTag
	return true
}

// mappedTags returns the keys of the texts that a discriminator maps to a branch. By default, the text is the name of
// the target of the branch's $ref.
func (g *graph) mappedTags(branch *node, mapping keywords) []string {
	if g.ref(branch) == nil {
		return nil
	}
	pointer := g.pointer(g.ref(branch))
	name := pointer[strings.LastIndexByte(pointer, '/')+1:]
	ref := "#" + pointer
	var texts []string
	for text, target := range mapping {
		if target == ref || target == name {
			texts = append(texts, textMark+text)
		}
	}
	if texts == nil {
		return []string{textMark + name}
	}
	return texts
}

// withAllOf lists n and the first few schemas that it includes through $ref and allOf.
func (n *node) withAllOf() []*node {
	parts := []*node{n}
	for i := 0; i < len(parts) && len(parts)+len(parts[i].allOf) <= maxChain; i++ {
		parts = append(parts, parts[i].allOf...)
	}
	return parts
}
