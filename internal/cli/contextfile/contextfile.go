// Package contextfile turns a context or an answer that a person wrote, in JSON or YAML, into JSON with the same
// values.
package contextfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/tidwall/jsonc"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"imdp/internal/platform/yamlfile"
	"imdp/internal/protocol"
)

const (
	// maxSize is the highest value that limits.max_body can have.
	maxSize = 512 << 20
	// maxYAMLSize is lower because a parsed YAML file takes many times its size.
	maxYAMLSize = 8 << 20
	// maxNesting is below the JSON encoder's limit of 10,000, because the context is nested further inside a request.
	maxNesting = 9000
)

// Kind is what a file holds.
type Kind struct {
	// Name is also the name of the flag that gives the file.
	Name    string
	command string
	// shape describes the content, for a message.
	shape      string
	onlyObject bool
}

// The kinds of file.
var (
	Context = Kind{
		Name: "context", command: "delegate", onlyObject: true,
		shape: `an object keyed by context type, such as {"message": {"text": "hello"}}`,
	}
	Answer = Kind{
		Name: "answer", command: "answer",
		shape: `one value that is not null, such as {"account": 12} or "savings"`,
	}
)

// Read reads the file at path or, if that is "-", stdin. Its errors name the line and never a value.
func (k Kind) Read(path string, stdin io.Reader) (protocol.Raw, error) {
	var data []byte
	var err error
	if path == "-" {
		path = "standard input"
		data, err = io.ReadAll(io.LimitReader(stdin, maxSize+1))
		if len(data) > maxSize {
			err = fmt.Errorf("is larger than the limit of %s", humanize.IBytes(maxSize))
		}
	} else if strings.HasPrefix(path, "{") && strings.HasSuffix(path, "}") {
		return nil, fmt.Errorf("--%s takes a file, or - for standard input; "+
			"pipe the JSON in, as in `echo '{...}' | imdp %s ... --%[1]s -`", k.Name, k.command)
	} else {
		data, err = yamlfile.ReadBytes(path, maxSize)
	}
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	if err != nil {
		return nil, problem(path, 0, "%s", err)
	}
	return k.parse(path, data)
}

// parse decides whether the text is JSON or YAML. Broken JSON is not tried again as YAML, because YAML would read the
// mistakes in {"a": None} or {"a": tru} as text.
func (k Kind) parse(name string, data []byte) (protocol.Raw, error) {
	if !utf8.Valid(data) {
		return nil, problem(name, lineAt(data, firstInvalid(data)), "is not UTF-8; save the file as UTF-8")
	}
	// The header is removed first, because a quote or a /* in it would change how the rest is read.
	text := bytes.Clone(data)
	blankHeader(text)
	text = jsonc.ToJSONInPlace(text)
	start := bytes.TrimSpace(text)
	if len(start) == 0 {
		return nil, problem(name, 0, "is empty; it must hold %s", k.shape)
	}
	extension := strings.ToLower(filepath.Ext(name))
	isOtherJSON := !k.onlyObject && (start[0] == '[' || jsontext.Value(start).IsValid(protocol.JSONOptions))
	if start[0] == '{' || isOtherJSON || extension == ".json" || extension == ".jsonc" {
		value, err := k.fromJSON(name, text)
		if err == nil || extension != ".yaml" && extension != ".yml" {
			return value, err
		}
	}
	return k.fromYAML(name, data)
}

// blankHeader replaces any # comments and --- lines above the JSON with spaces, so that line numbers stay the same. It
// skips over /* */ comments between them.
func blankHeader(text []byte) {
	for {
		text = bytes.TrimLeft(text, " \t\r\n")
		if comment, ok := bytes.CutPrefix(text, []byte("/*")); ok {
			_, text, _ = bytes.Cut(comment, []byte("*/"))
			continue
		}
		line, rest, _ := bytes.Cut(text, []byte("\n"))
		words, _, _ := bytes.Cut(line, []byte("#"))
		words, _, _ = bytes.Cut(words, []byte("//"))
		words = bytes.TrimSpace(words)
		if len(line) == 0 || len(words) > 0 && string(words) != "---" {
			return
		}
		for i := range line {
			line[i] = ' '
		}
		text = rest
	}
}

func (k Kind) fromJSON(name string, text []byte) (protocol.Raw, error) {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(text), protocol.JSONOptions)
	read, err := decoder.ReadValue()
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		at := min(int(syntax.ByteOffset), len(text))
		line := lineAt(text, at)
		column := utf8.RuneCount(text[bytes.LastIndexByte(text[:at], '\n')+1:at]) + 1
		switch {
		case errors.Is(err, jsontext.ErrDuplicateName):
			return nil, problem(name, line, "%s is a duplicate key; keep one of them",
				protocol.Label(string(syntax.JSONPointer)))
		case errors.Is(err, io.ErrUnexpectedEOF):
			return nil, problem(name, line, "the JSON stops before its end; close every quote and bracket")
		}
		return nil, problem(name, line, "is not valid JSON at column %d; %s", column, jsonFix(text[at:]))
	} else if err != nil {
		return nil, problem(name, 0, "%s", err)
	}
	if rest := bytes.TrimLeft(text[decoder.InputOffset():], " \t\r\n"); len(rest) > 0 {
		return nil, problem(name, lineAt(text, len(text)-len(rest)),
			"more follows the end of the JSON; it must hold %s", k.shape)
	}
	value := protocol.Raw(read)
	if !k.accepts(value) {
		return nil, problem(name, 0, "must hold %s", k.shape)
	}
	if value.CheckNesting("", maxNesting, 0) != nil {
		return nil, problem(name, 0, "nests deeper than the limit of %d", maxNesting)
	}
	return value, nil
}

// jsonFixes gives advice according to the character at which the parser stopped.
var jsonFixes = []struct{ starts, fix string }{
	{"'‘’“”", `put keys and text in plain double quotes (")`},
	{"#", "start a comment with //"},
	{"`", "remove the ``` lines that were copied with it"},
	{"\u00a0", "replace the no-break space with a plain space"},
	{`\`, `write a backslash as \\`},
	{"\n\r\t", `close the quote, or write a line break as \n and a tab as \t`},
	{
		"TFNI",
		"write true, false and null in lower case, and put other words in double quotes; JSON has no NaN or Infinity",
	},
}

func jsonFix(rest []byte) string {
	first, _ := utf8.DecodeRune(rest)
	for _, m := range jsonFixes {
		if strings.ContainsRune(m.starts, first) {
			return m.fix
		}
	}
	return "check the commas, quotes and brackets there, or name the file .yaml if it is YAML"
}

func (k Kind) fromYAML(name string, data []byte) (protocol.Raw, error) {
	if len(data) > maxYAMLSize {
		return nil, problem(name, 0, "is larger than the limit of %s for YAML; write a large %s as JSON",
			humanize.IBytes(maxYAMLSize), k.Name)
	}
	file, err := yamlfile.Parse(name, data)
	if err != nil {
		return nil, err
	}
	if k.onlyObject && !file.Root().IsMapping() {
		return nil, problem(name, 0, "must hold %s", k.shape)
	}
	value := file.Root().JSON()
	if file.Err() == nil && !k.accepts(value) {
		return nil, problem(name, 0, "must hold %s", k.shape)
	}
	return value, file.Err()
}

func (k Kind) accepts(value protocol.Raw) bool {
	return value.IsObject() || !k.onlyObject && value != nil && string(value) != "null"
}

func problem(name string, line int, format string, args ...any) error {
	return yamlfile.Problems{{File: name, Line: line, Message: fmt.Sprintf(format, args...)}}
}

func lineAt(data []byte, offset int) int { return bytes.Count(data[:offset], []byte{'\n'}) + 1 }

func firstInvalid(data []byte) (offset int) {
	for {
		r, size := utf8.DecodeRune(data[offset:])
		if r == utf8.RuneError && size <= 1 {
			return offset
		}
		offset += size
	}
}
