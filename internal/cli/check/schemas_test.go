package check_test

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/capability/manifest"
	"imdp/internal/cli/check"
	"imdp/internal/cli/policytest"
	"imdp/internal/governance/policy"
	"imdp/internal/platform/config"
	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol/identity"
	"imdp/internal/test/kit/filetest"
	"imdp/internal/test/kit/project"
)

var manual = project.Path("docs/reference/configuration.md")

func schemaPath(kind check.Kind) string { return project.Path("api/schemas/" + string(kind) + ".json") }

var loaders = map[check.Kind]func(path string) error{
	check.KindSidecar:    func(path string) error { _, err := config.LoadSidecar(path, nil); return err },
	check.KindGovernance: func(path string) error { _, err := config.LoadGovernance(path, nil); return err },
	check.KindManifest:   func(path string) error { _, err := manifest.Load(path, false); return err },
	check.KindPolicy:     func(path string) error { _, err := policy.Load(path); return err },
	check.KindPolicyTest: func(path string) error { _, err := policytest.Load(path); return err },
}

// ownTable matches the mappings whose keys the manual lists without their path.
var ownTable = regexp.MustCompile(`^\.(capabilities\[]|originators\[]|cases\[]|defaults)`)

// shape is the part of a JSON Schema that says which keys there are.
type shape struct {
	Properties map[string]shape `json:"properties"`
	Items      *shape           `json:"items"`
	AnyOf      []shape          `json:"anyOf"`
}

// walk visits each mapping of a schema, with its path and a file that has an unknown key there.
func (s shape) walk(path, file string, visit func(path, file string, keys []string)) {
	for _, alternative := range s.AnyOf {
		alternative.walk(path, file, visit)
	}
	if s.Items != nil {
		s.Items.walk(path+"[]", strings.Replace(file, "HERE", "[HERE]", 1), visit)
	}
	if s.Properties != nil {
		visit(path, strings.Replace(file, "HERE", "{zzzzzz: 1}", 1), slices.Collect(maps.Keys(s.Properties)))
	}
	for key, child := range s.Properties {
		child.walk(path+"."+key, strings.Replace(file, "HERE", "{"+key+": HERE}", 1), visit)
	}
}

// A loader's error for an unknown key lists the keys that it knows. The test compares that list with the JSON Schema
// and the manual, so a key that any one of them lacks is noticed.
func TestLoadersSchemasAndManualKnowTheSameKeys(t *testing.T) {
	known := regexp.MustCompile(`zzzzzz: .*the keys here are (.*)`)
	for kind, load := range loaders {
		text := filetest.Read(t, manual)
		if kind == check.KindPolicyTest {
			text = filetest.Read(t, project.Path("docs/reference/policy-tools.md"))
		}
		var schema shape
		require.NoError(t, json.Unmarshal([]byte(filetest.Read(t, schemaPath(kind))), &schema))
		schema.walk("", "HERE", func(path, file string, keys []string) {
			err := load(filetest.Write(t, t.TempDir(), "f.yaml", file))
			require.Error(t, err)
			match := known.FindStringSubmatch(err.Error())
			require.NotNil(t, match, "%s %s: %v", kind, path, err)
			assert.ElementsMatch(t, strings.Split(match[1], ", "), keys, "%s %s", kind, path)
			for _, key := range keys {
				full := ownTable.ReplaceAllString(path, "") + "." + key
				assert.Regexp(t, "`"+regexp.QuoteMeta(full[1:])+"[`.[]", text)
			}
		})
	}
}

func requireSchemasAccept(t *testing.T, dir string) {
	filetest.Write(t, dir, "policy.test.yaml", `
defaults: {originator: nobody, to: b, capability: c, user: u}
cases: [{user: {id: u, claims: {}}, facts: {n: 1}, now: 2027-01-31, expect: deny, reason_code: NO_RULE}]`)
	report := check.Check(dir)
	require.Empty(t, report.Problems)
	kinds := map[check.Kind]bool{}
	for _, checked := range report.Files {
		schema, err := jsonschema.NewCompiler().Compile(schemaPath(checked.Kind))
		require.NoError(t, err)
		file, err := yamlfile.Read(checked.Path)
		require.NoError(t, err)
		value, err := jsonschema.UnmarshalJSON(strings.NewReader(string(file.Root().JSON())))
		require.NoError(t, err)
		assert.NoError(t, schema.Validate(value), checked.Path)
		kinds[checked.Kind] = true
	}
	assert.Len(t, kinds, len(loaders))
}

func TestSchemasAcceptWhatInitWrites(t *testing.T) { requireSchemasAccept(t, newMesh(t)) }

func TestTheManualsExamplesMakeAMesh(t *testing.T) {
	dir := t.TempDir()
	for _, party := range []string{"planner", "governance"} {
		private := identity.Generate()
		filetest.Write(t, dir, "keys/"+party+".key", private.Reveal())
		filetest.Write(t, dir, "keys/"+party+".pub", private.Public().String())
	}
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(filetest.Read(t, manual), -1)
	for i, name := range []string{"planner.yaml", "governance.yaml", "planner.manifest.yaml", "policy.yaml"} {
		filetest.Write(t, dir, name, examples[i][1])
	}
	requireSchemasAccept(t, dir)
}
