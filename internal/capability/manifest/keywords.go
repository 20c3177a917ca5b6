package manifest

import (
	"slices"
	"strings"

	"imdp/internal/capability/scope"
	"imdp/internal/platform/yamlfile"
)

var (
	// knownKeywords are those of JSON Schema, drafts 4 to 2020-12, and those that OpenAPI and zod add.
	knownKeywords = slices.Concat(scope.SchemaKeywords, scope.NamedSchemaKeywords, strings.Fields(`
		$schema $id id $ref $anchor $dynamicRef $dynamicAnchor $recursiveRef $recursiveAnchor $vocabulary $comment
		type enum const required dependentRequired multipleOf minimum maximum exclusiveMinimum exclusiveMaximum
		minLength maxLength pattern format minItems maxItems uniqueItems minContains maxContains
		minProperties maxProperties contentEncoding contentMediaType
		title description default deprecated readOnly writeOnly examples
		example nullable discriminator externalDocs xml components errorMessage`))

	// declaringKeywords say what an object or an array contains.
	declaringKeywords = []string{
		"properties", "patternProperties", "additionalProperties", "items", "prefixItems",
		"$ref", "allOf", "anyOf", "oneOf",
	}

	typeNames = []string{"object", "array", "string", "number", "integer", "boolean", "null"}
)

// checkKeywords refuses the mistakes in an input schema that would let undeclared data through. JSON Schema ignores
// unknown keywords, so a schema whose `properties` is misspelt or left out names no field, and the whole value would be
// sent (RFC 8.4). Any other unknown keyword is an annotation.
func checkKeywords(schema yamlfile.Value) {
	if schema.IsList() {
		for _, item := range schema.List() {
			checkKeywords(item)
		}
	}
	if !schema.IsMapping() {
		return
	}
	checkType(schema)
	for keyword, value := range schema.Members() {
		switch {
		case slices.Contains(scope.SchemaKeywords, keyword):
			checkKeywords(value)
		case slices.Contains(scope.NamedSchemaKeywords, keyword):
			checkNamedSchemas(value)
		case keyword == "components" && value.IsMapping() && value.Get("schemas").IsSet():
			checkNamedSchemas(value.Get("schemas"))
		case !slices.Contains(knownKeywords, keyword) && !strings.HasPrefix(keyword, "x-"):
			checkUnknownKeyword(schema, keyword, value)
		}
	}
}

// checkType refuses an array that declares only `properties`, and an object that declares only `items`. JSON Schema
// ignores those keywords for that type, so the whole value would be sent.
func checkType(schema yamlfile.Value) {
	types := string(schema.Get("type").JSON())
	isArray, isObject := strings.Contains(types, `"array"`), strings.Contains(types, `"object"`)
	declares := func(keywords ...string) bool {
		return slices.ContainsFunc(keywords, func(keyword string) bool { return schema.Get(keyword).IsSet() })
	}
	saysSomething := func(v yamlfile.Value) bool { return holdsSchemas(v) && string(v.JSON()) != "{}" }
	properties, items := schema.Get("properties"), schema.Get("items")
	switch {
	case declares("$ref", "allOf", "anyOf", "oneOf"):
	case isArray && !isObject && saysSomething(properties) && !declares("items", "prefixItems", "contains"):
		properties.Problem("does not apply to an array, whose items would be sent whole; move it under `items`")
	case isObject && !isArray && saysSomething(items) && !declares("properties", "required", "additionalProperties"):
		items.Problem(
			"does not apply to an object, which would be sent whole; write `type: array`, or use `properties`",
		)
	}
}

func checkNamedSchemas(schemas yamlfile.Value) {
	if schemas.IsMapping() {
		for _, schema := range schemas.Members() {
			checkKeywords(schema)
		}
	}
}

func checkUnknownKeyword(schema yamlfile.Value, keyword string, value yamlfile.Value) {
	if !allowsContainer(schema) {
		return
	}
	isSet := func(name string) bool { return schema.Get(name).IsSet() }
	declaresNothing := !slices.ContainsFunc(declaringKeywords, isSet)
	// The keywords that this one could be a misspelling of, judging by its value.
	var similar []string
	switch {
	case holdsSchemas(value):
		similar = declaringKeywords
	case declaresNothing && value.IsMapping():
		similar = []string{"properties"}
	case declaresNothing && value.IsList():
		similar = []string{"required"}
	case declaresNothing && strings.HasPrefix(string(value.JSON()), `"#`):
		similar = []string{"$ref"}
	}
	suggestion := yamlfile.Suggest(keyword, similar)
	if suggestion != "" || declaresNothing && holdsSchemas(value) {
		value.Problem("is not a keyword of JSON Schema%s; a field belongs under `properties`, "+
			"and an annotation of your own starts with x-", suggestion)
	}
}

// allowsContainer reports whether a schema's type allows an object or an array.
func allowsContainer(schema yamlfile.Value) bool {
	types := string(schema.Get("type").JSON())
	return types == "" || strings.Contains(types, `"object"`) || strings.Contains(types, `"array"`)
}

// holdsSchemas reports whether a value looks like a schema, or like a list or a mapping of schemas.
func holdsSchemas(value yamlfile.Value) bool {
	if value.IsList() {
		return slices.ContainsFunc(value.List(), looksLikeSchema)
	}
	if value.IsMapping() {
		for _, member := range value.Members() {
			if looksLikeSchema(member) {
				return true
			}
		}
	}
	return looksLikeSchema(value)
}

// looksLikeSchema reports whether a value is a mapping that has a JSON type or, failing that, only known keywords.
func looksLikeSchema(value yamlfile.Value) bool {
	if !value.IsMapping() {
		return false
	}
	if types := value.Get("type"); types.IsSet() {
		return types.IsList() || slices.Contains(typeNames, strings.Trim(string(types.JSON()), `"`))
	}
	for keyword := range value.Members() {
		if !slices.Contains(knownKeywords, keyword) {
			return false
		}
	}
	return true
}
