package manifest

import (
	"cmp"
	"path/filepath"
	"strconv"
	"strings"

	"imdp/internal/capability/scope"
	"imdp/internal/platform/config"
	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
)

// Load reads an app's own manifest. Its error is yamlfile.Problems.
func Load(path string, allowPlaintext bool) (*Manifest, error) {
	file, err := yamlfile.Read(path)
	if err != nil {
		return nil, err
	}
	return LoadFile(file, allowPlaintext)
}

// LoadFile is Load for a file that has already been parsed, and that need not be on disk.
func LoadFile(file *yamlfile.File, allowPlaintext bool) (*Manifest, error) {
	l := loader{
		Resolver: config.Resolver{AllowPlaintext: allowPlaintext},
		dir:      filepath.Dir(file.Path),
		compiler: newCompiler(),
	}
	// An empty file is refused, because it usually means that an editor is in the middle of saving it.
	list := file.Root().Keys("capabilities").Get("capabilities")
	items := list.Required("list what the app offers, or write `capabilities: []`").List()
	if len(items) > maxCapabilities {
		list.Problem("has %d items; the limit is %d", len(items), maxCapabilities)
		return nil, file.Err()
	}
	m := newManifest()
	ids := yamlfile.Distinct{}
	for _, v := range items {
		c := l.capability(v)
		ids.Add(v.Get("capability_id"), c.ID)
		m.add(c)
	}
	if err := file.Err(); err != nil {
		return nil, err
	}
	m.files = l.Files(file.Path)
	return m, nil
}

type loader struct {
	config.Resolver
	dir      string
	compiler *scope.Compiler
}

func (l *loader) capability(v yamlfile.Value) *Capability {
	v.Keys("capability_id", "description", "input_context_types", "output_context_type", "max_execution_seconds",
		"max_tokens", "models", "consent_tier", "idempotent", "heartbeat_seconds", "max_concurrency", "max_queue",
		"facts", "run")
	output := v.Get("output_context_type").Keys("context_type", "schema_version", "description", "schema")
	c := &Capability{
		ID:                  v.Get("capability_id").Name(),
		Description:         v.Get("description").Text(),
		Output:              contextType(output),
		MaxExecutionSeconds: v.Get("max_execution_seconds").Int(defaultExecutionSeconds, 1, protocol.MaxTimeoutSeconds),
		MaxTokens:           v.Get("max_tokens").Count(0, protocol.MaxTokenCount),
		Models:              v.Get("models").Strings(yamlfile.Value.Label),
		ConsentTier:         v.Get("consent_tier").Int(0, 0, maxNumber),
		Idempotent:          v.Get("idempotent").Bool(false),
		HeartbeatSeconds:    v.Get("heartbeat_seconds").Int(0, 0, protocol.MaxTimeoutSeconds),
		MaxConcurrency:      v.Get("max_concurrency").Int(defaultConcurrency, 1, maxNumber),
		MaxQueue:            v.Get("max_queue").Int(defaultQueue, 1, maxNumber),
		Facts:               readFactPointers(v.Get("facts")),
		CanContinue:         true,
	}
	for _, item := range v.Get("input_context_types").List() {
		t := contextType(item.Keys("context_type", "schema_version", "description", "required", "schema"))
		checkKeywords(item.Get("schema"))
		required := item.Get("required").Bool(true)
		c.Inputs = append(c.Inputs, InputType{t.ContextType, t.SchemaVersion, t.Description, required, t.Schema})
	}
	c.Run = l.run(v.Get("run"), c)
	for _, f := range c.checkAndCompile(l.compiler) {
		valueAt(v, f.path).Problem("%s", f.message)
	}
	return c
}

// contextType reads the keys that an input type and the output type have in common.
func contextType(v yamlfile.Value) OutputType {
	schema := v.Get("schema")
	// Reading this as "no schema" would send the whole value where its writer meant to prune it.
	if schema.Written() && !schema.IsSet() {
		schema.Problem("is empty; indent the JSON Schema under it, or remove the key")
	}
	return OutputType{
		ContextType:   v.Get("context_type").Name(),
		SchemaVersion: cmp.Or(v.Get("schema_version").Text(), defaultSchemaVersion),
		Description:   v.Get("description").Text(),
		Schema:        schema.JSON(),
	}
}

// valueAt returns the part of a capability's YAML that a fault's path leads to.
func valueAt(v yamlfile.Value, path string) yamlfile.Value {
	for step := range strings.SplitSeq(path[1:], "/") {
		if i, err := strconv.Atoi(step); err == nil {
			v = v.List()[i]
		} else {
			v = v.Get(step)
		}
	}
	return v
}
