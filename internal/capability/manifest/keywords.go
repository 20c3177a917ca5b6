package manifest

import (
	"slices"
	"strings"

	"imdp/internal/platform/yamlfile"
)

// The keywords of JSON Schema, drafts 4 to 2020-12, by what their value holds; and OpenAPI's annotations.
var (
	holdSchemas = []string{
		"items",
		"prefixItems",
		"additionalItems",
		"unevaluatedItems",
		"contains",
		"additionalProperties",
		"unevaluatedProperties",
		"propertyNames",
		"allOf",
		"anyOf",
		"oneOf",
		"not",
		"if",
		"then",
		"else",
		"contentSchema",
	}
	holdNamedSchemas = []string{
		"properties",
		"patternProperties",
		"$defs",
		"definitions",
		"dependentSchemas",
		"dependencies",
	}
	holdNoSchema = []string{
		"$schema",
		"$id",
		"id",
		"$ref",
		"$anchor",
		"$dynamicRef",
		"$dynamicAnchor",
		"$recursiveRef",
		"$recursiveAnchor",
		"$vocabulary",
		"$comment",
		"type",
		"enum",
		"const",
		"required",
		"dependentRequired",
		"multipleOf",
		"minimum",
		"maximum",
		"exclusiveMinimum",
		"exclusiveMaximum",
		"minLength",
		"maxLength",
		"pattern",
		"format",
		"minItems",
		"maxItems",
		"uniqueItems",
		"minContains",
		"maxContains",
		"minProperties",
		"maxProperties",
		"contentEncoding",
		"contentMediaType",
		"title",
		"description",
		"default",
		"deprecated",
		"readOnly",
		"writeOnly",
		"examples",
		"example",
		"nullable",
		"discriminator",
		"externalDocs",
		"xml",
	}
)

// checkKeywords refuses the slips that JSON Schema would pass over as unknown keywords. A schema whose
// `properties` is misspelt or left out names no field, so the whole value would be sent (RFC 8.4).
// Other unknown keywords, such as a generator's annotations, do no harm.
func checkKeywords(schema yamlfile.Value) {
	if schema.IsList() {
		for _, item := range schema.List() {
			checkKeywords(item)
		}
	}
	if !schema.IsMapping() {
		return
	}
	for keyword, value := range schema.Members() {
		switch {
		case slices.Contains(holdSchemas, keyword):
			checkKeywords(value)
		case slices.Contains(holdNamedSchemas, keyword) && value.IsMapping():
			for _, member := range value.Members() {
				checkKeywords(member)
			}
		case slices.Contains(holdNamedSchemas, keyword),
			slices.Contains(holdNoSchema, keyword),
			strings.HasPrefix(keyword, "x-"):
		default:
			if near := yamlfile.Suggest(
				keyword,
				slices.Concat(holdNamedSchemas, holdSchemas, holdNoSchema),
			); near != "" ||
				value.IsMapping() {
				value.Problem(
					"is not a keyword of JSON Schema%s; a field belongs under `properties`, and an annotation of your own starts with x-",
					near,
				)
			}
		}
	}
}
