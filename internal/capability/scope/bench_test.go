package scope

import (
	"fmt"
	"strings"
	"testing"

	"imdp/internal/protocol"
)

func BenchmarkScope(b *testing.B) {
	list := func(item string) func(int) string {
		return func(size int) string { return `[` + repeat(size/(len(item)-2)+1, item) + `]` }
	}
	records := `{"type":"array","items":{"type":"object","required":["id"],"properties":{"id":{"type":"integer","minimum":0},` +
		`"name":{"type":"string","maxLength":99},"effect":{"enum":["allow","deny"]},"actions":{"type":"array","items":{"type":"string"}}}}}`
	const record = `{"id":%[1]d,"name":"read the reports bucket","effect":"allow","actions":["s3:GetObject","s3:ListBucket"]`
	for _, shape := range []struct {
		name, schema string
		value        func(size int) string
	}{
		{"text", `{"properties":{"text":{"type":"string"}}}`, func(size int) string { return `{"x":1,"text":"` + strings.Repeat("a", size) + `"}` }},
		{"opaque", `{"type":"array","items":{"type":"object"}}`, list(record + `}`)},
		{"records", records, list(record + `}`)},
		{"pruned", records, list(record + `,"owner":"someone"}`)},
		{"numbers", `{"items":{"type":"number","minimum":0}}`, list(`%[1]d.25`)},
		{"unique", `{"uniqueItems":true,"items":{"type":"string"}}`, list(`"resource-name-%[1]d"`)},
		{"pydantic", readFile(b, "testdata/pydantic.json"), func(size int) string {
			return `{"name":"a","reports":` + list(`{"name":"person %[1]d","home":{"city":"Wellington","zip":6011},"pet":{"kind":"dog","breed":"huntaway"}}`)(size) + `}`
		}},
	} {
		inputs := declare(b, shape.schema)
		for _, kib := range []int{1, 100, 1 << 10, 10 << 10} {
			b.Run(fmt.Sprintf("%s/%dKiB", shape.name, kib), func(b *testing.B) {
				raw := protocol.Raw(wrap(shape.value(kib << 10)))
				b.SetBytes(int64(len(raw)))
				b.ReportAllocs()
				for b.Loop() {
					c, _ := Split(raw)
					if _, err := c.Scope(inputs); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
