// Package apitest checks real HTTP exchanges against the OpenAPI documents in api/.
package apitest

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/routers"
	"github.com/go-chi/chi/v5"
)

// Document is one OpenAPI document with an extra rule: an object may have only the fields that its schema names.
// The files themselves allow other fields, so that generated clients keep working when a field is added.
type Document struct {
	spec *openapi3.T
	// router finds the path template of a request.
	router *chi.Mux
}

// Load reads and validates dir/NAME.openapi.yaml.
func Load(dir, name string) (*Document, error) {
	loader := openapi3.NewLoader()
	loader.IsExternalRefsAllowed = true
	spec, err := loader.LoadFromFile(filepath.Join(dir, name+".openapi.yaml"))
	if err != nil {
		return nil, err
	}
	if err := spec.Validate(context.Background()); err != nil {
		return nil, err
	}
	d := &Document{spec: spec, router: chi.NewRouter()}
	for path, item := range spec.Paths.Map() {
		d.router.HandleFunc(path, nil)
		closeBodies(item)
	}
	for _, item := range spec.Webhooks {
		closeBodies(item)
	}
	for _, schema := range spec.Components.Schemas {
		closeSchema(schema)
	}
	return d, nil
}

// Operations lists, in order, each operation as "METHOD /path", and each webhook as "METHOD name".
func (d *Document) Operations() []string {
	items := d.spec.Paths.Map()
	maps.Copy(items, d.spec.Webhooks)
	var all []string
	for path, item := range items {
		for method := range item.Operations() {
			all = append(all, method+" "+path)
		}
	}
	slices.Sort(all)
	return all
}

// route finds the operation for a URL's path, or for a webhook's name. It returns nil if there is none.
func (d *Document) route(method, path string) (*routers.Route, map[string]string) {
	item := d.spec.Webhooks[path]
	params := map[string]string{}
	if strings.HasPrefix(path, "/") {
		found := chi.NewRouteContext()
		path = d.router.Find(found, method, path)
		item = d.spec.Paths.Value(path)
		for i, name := range found.URLParams.Keys {
			params[name] = found.URLParams.Values[i]
		}
	}
	if item == nil || item.GetOperation(method) == nil {
		return nil, nil
	}
	return &routers.Route{
		Spec:      d.spec,
		Path:      path,
		PathItem:  item,
		Method:    method,
		Operation: item.GetOperation(method),
	}, params
}

func closeBodies(item *openapi3.PathItem) {
	for _, operation := range item.Operations() {
		var bodies []openapi3.Content
		if operation.RequestBody != nil {
			bodies = append(bodies, operation.RequestBody.Value.Content)
		}
		for _, response := range operation.Responses.Map() {
			bodies = append(bodies, response.Value.Content)
		}
		for _, content := range bodies {
			for _, media := range content {
				closeSchema(media.Schema)
			}
		}
	}
}

// closeSchema forbids unnamed fields. It first merges the parts of each allOf, because each part would
// otherwise forbid the fields of the others.
func closeSchema(ref *openapi3.SchemaRef) {
	if ref == nil {
		return
	}
	// With a $ref, the validator would read the original schema and miss these changes.
	ref.Ref = ""
	schema := ref.Value
	for _, part := range schema.AllOf {
		closeSchema(part)
		merged := maps.Clone(part.Value.Properties)
		maps.Copy(merged, schema.Properties)
		schema.Properties = merged
		schema.Required = slices.Concat(schema.Required, part.Value.Required)
	}
	schema.AllOf = nil
	if len(schema.Properties) > 0 {
		schema.AdditionalProperties.Has = new(false)
	}
	closeSchema(schema.Items)
	for _, inner := range slices.AppendSeq(slices.Clone(schema.OneOf), maps.Values(schema.Properties)) {
		closeSchema(inner)
	}
}
