package audit

import (
	"bytes"
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"imdp/internal/protocol"
	"imdp/internal/test/kit/project"
)

// sample is an entry with every field set, each to a value of its own.
func sample(i int) Entry {
	return Entry{
		Time:          Time(time.UnixMilli(1_800_000_000_000 + int64(i))),
		Event:         EventRecord,
		Signer:        "b",
		DelegationID:  protocol.ID(fmt.Sprint("del-1~a~b~", i)),
		ParentID:      "del-1",
		Originator:    "a",
		Delegate:      "c",
		CapabilityID:  "work",
		Outcome:       "FAILED",
		ReasonCode:    protocol.ReasonBudget,
		Reason:        `a -> "b" é`,
		RuleID:        "#1",
		ErrorCode:     "OWN",
		DurationMS:    1200,
		Settlement:    Reported,
		Tokens:        40,
		PolicySHA256:  strings.Repeat("a", 64),
		ContextSHA256: strings.Repeat("b", 64),
		ResultSHA256:  strings.Repeat("c", 64),
		User:          NewUser("u-1"),
	}
}

func chain(head Head, n int) (entries []Entry) {
	for i := range n {
		e := sample(i)
		head.Append(&e)
		entries = append(entries, e)
	}
	return entries
}

func export(entries ...Entry) string {
	var lines strings.Builder
	for _, e := range entries {
		lines.Write(append(protocol.Marshal(e), '\n'))
	}
	return lines.String()
}

func verify(export, known string) (Head, error) {
	v := Verifier{Known: known}
	if err := v.CheckExport(strings.NewReader(export)); err != nil {
		return v.Head, err
	}
	return v.Head, v.Finish()
}

func TestAChangeToAnyFieldNamesItsEntry(t *testing.T) {
	entries := chain(Head{}, 5)
	for _, field := range reflect.VisibleFields(reflect.TypeFor[Entry]()) {
		if field.Anonymous {
			continue
		}
		changed := slices.Clone(entries)
		if value := reflect.ValueOf(&changed[2]).Elem().FieldByIndex(field.Index); value.CanInt() {
			value.SetInt(value.Int() + 1)
		} else if value.Kind() == reflect.Bool {
			value.SetBool(!value.Bool())
		} else {
			value.SetString(value.String() + "0")
		}
		_, err := verify(export(changed...), "")
		assert.ErrorContains(t, err, "line 3: entry 3 ", field.Name)
	}
}

func TestTampering(t *testing.T) {
	e := chain(Head{}, 5)
	whole, head := export(e...), e[4].Hash
	rewritten := export(e[:2]...) + export(chain(Head{2, e[1].Hash}, 3)...)
	rehashed := export(e[0], chain(Head{1, e[0].Hash}, 1)[0], e[2])
	withMember := func(member string) string { return strings.Replace(whole, `"seq":2,`, `"seq":2,`+member+",", 1) }
	shifted, erased := e[2], e[2]
	shifted.Originator, shifted.Delegate = "ac", ""
	erased.UserID, erased.UserSalt = "", ""
	for name, c := range map[string]struct{ export, known, want string }{
		"whole":                     {whole, head, ""},
		"grown since the head":      {whole, e[1].Hash, ""},
		"user erased":               {export(e[0], e[1], erased, e[3], e[4]), head, ""},
		"saved on Windows":          {"\ufeff\r\n" + strings.ReplaceAll(whole, "\n", " \r\n\r\n"), head, ""},
		"no final newline":          {strings.TrimSpace(whole), head, ""},
		"escaped otherwise":         {strings.NewReplacer("é", `\u00e9`, ">", `\u003e`).Replace(whole), head, ""},
		"cut off, with no head":     {export(e[:3]...), "", ""},
		"rewritten, with no head":   {rewritten, "", ""},
		"cut off":                   {export(e[:3]...), head, "cut off after entry 3"},
		"rewritten":                 {rewritten, head, "or rewritten"},
		"one entry hashed again":    {rehashed, "", "entry 3 was altered, or the one before"},
		"first missing":             {export(e[1:]...), "", "entry 1 is missing"},
		"middle missing":            {export(e[0], e[1], e[4]), "", "entry 3 is missing"},
		"swapped":                   {export(e[0], e[2], e[1]), "", "entry 2 is missing"},
		"doubled":                   {export(e[0], e[1], e[1]), "", "entry 3 is missing or out of order"},
		"text moved between fields": {export(e[0], e[1], shifted), "", "entry 3 was altered"},
		"field added":               {withMember(`"approved":true`), "", "entry 2 was altered"},
		"key doubled":               {withMember(`"outcome":"SUCCESS"`), "", "entry 2 was altered"},
		"cut within a line":         {whole[:len(whole)-20], "", "line 5: entry 5 was altered or cut short"},
		"UTF-16":                    {"\xff\xfe{\x00", "", "not UTF-8"},
		"one long line":             {strings.Repeat("x", maxLine+1), "", "line 1 is longer"},
	} {
		if _, err := verify(c.export, c.known); c.want == "" {
			assert.NoError(t, err, name)
		} else {
			assert.ErrorContains(t, err, c.want, name)
		}
	}
}

func TestTheManualGivesTheHash(t *testing.T) {
	page, err := os.ReadFile(project.Path("docs/reference/audit.md"))
	require.NoError(t, err)
	entries := chain(Head{}, 2)
	var fields map[string]any
	require.NoError(t, json.Unmarshal(protocol.Marshal(entries[1]), &fields))
	text := "IMDP-AUDIT-V1\n" + entries[0].Hash + "\n"
	for _, row := range regexp.MustCompile(`(?m)^\| \d+–\d+ \| (.*) \|$`).FindAllSubmatch(page, -1) {
		for name := range bytes.SplitSeq(row[1], []byte(", ")) {
			text += fmt.Sprintln(fields[strings.Trim(string(name), "`")])
		}
	}
	assert.Equal(t, entries[1].Hash, protocol.Raw(text).SHA256())
	assert.Equal(t, entries[1].UserHash, protocol.Raw(entries[1].UserSalt+"\nu-1").SHA256())
}

func BenchmarkVerify(b *testing.B) {
	const n = 10_000
	lines := export(chain(Head{}, n)...)
	b.SetBytes(int64(len(lines)))
	for b.Loop() {
		_, err := verify(lines, "")
		require.NoError(b, err)
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/entry")
}
