// Package yamlfile is the only package that reads or writes YAML. A loader walks the values of a file and asks each for
// the type that it wants, so scalars keep their spelling. The file collects every problem that is found on the way,
// with its line and key.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v3"
)

const (
	maxFileSize = 8 << 20
	maxProblems = 1000
)

// File is a parsed YAML file and the problems found in it so far.
type File struct {
	// Path is absolute. Problems name the file as it was given.
	Path string
	// Data is the file as it was read.
	Data []byte

	name     string
	root     *node
	problems Problems
	// faulty holds the keys that already have a problem, so that one mistake is reported only once.
	faulty map[string]bool
	// lines is nil until a place inside a value is needed.
	lines []string
}

// Read parses the file at path. It fails only if the file cannot be read or is not valid YAML. Other problems are
// collected in the File.
func Read(path string) (*File, error) {
	data, err := ReadBytes(path, maxFileSize)
	if err != nil {
		return nil, Problems{{File: path, Message: err.Error()}}
	}
	return Parse(path, data)
}

// Parse is like Read, but takes the content of the file from data.
func Parse(path string, data []byte) (*File, error) {
	abs, err := filepath.Abs(path)
	if err != nil {
		return nil, Problems{{File: path, Message: err.Error()}}
	}
	f := &File{Path: abs, Data: data, name: path, faulty: map[string]bool{}}
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return f, nil
		} else if err != nil {
			return nil, Problems{syntaxProblem(path, data, err)}
		}
		switch content := document.Content[0]; {
		case content.ShortTag() == nullTag && content.Kind == yaml.ScalarNode:
		case f.root != nil:
			f.add(Problem{
				File: path,
				Line: document.Line,
				Message: "a second YAML document starts here; " +
					"remove the `---` or move the document to a file of its own",
			})
			return f, nil
		default:
			b := builder{file: f, anchors: map[*yaml.Node]anchor{}}
			f.root = b.build(content)
			if b.overflowed() {
				message := fmt.Sprintf("aliases expand the file past the limit of %s; use fewer or smaller ones",
					humanize.IBytes(maxExpandedSize))
				return nil, Problems{{File: path, Line: b.line, Message: message}}
			}
		}
	}
}

// ReadBytes reads a file of at most limit bytes. Its error does not repeat the path.
func ReadBytes(path string, limit int64) ([]byte, error) {
	var data []byte
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		data, err = io.ReadAll(io.LimitReader(file, limit+1))
	}
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	}
	if err != nil {
		return nil, fmt.Errorf("cannot be read: %w", err)
	}
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("is larger than the limit of %s", humanize.IBytes(uint64(limit)))
	}
	return data, nil
}

// Root is the file's top value. It is absent in a file that is empty or all comments.
func (f *File) Root() Value {
	v := Value{file: f, node: f.root, line: 1}
	if f.root != nil {
		v.line = f.root.line
	}
	return v
}

// Err is the Problems found so far, or nil.
func (f *File) Err() error {
	if len(f.problems) == 0 {
		return nil
	}
	return f.problems.Sorted()
}

func (f *File) add(p Problem) {
	if len(f.problems) < maxProblems {
		f.problems = append(f.problems, p.redacted())
	} else if len(f.problems) == maxProblems {
		f.problems = append(f.problems, Problem{
			File:    f.name,
			Message: fmt.Sprintf("has more than %d problems; fix these to see the rest", maxProblems),
		})
	}
}

// syntaxFixes translates the parser's most common errors into what the user should change.
var syntaxFixes = []struct{ complaint, fix string }{
	{"alphabetic or numeric character", `write a lone * in quotes, as "*"`},
	{"cannot start any token", "indent with spaces, not tabs, and quote a value that starts with @, ` or %"},
	{"tab character", "indent with spaces, not tabs"},
	{"mapping values are not allowed", "check the indentation, and quote a value that holds `: `"},
	{"unknown anchor", "define the anchor above its use, or quote a value that starts with *"},
	{"unknown escape", "use single quotes around text with backslashes"},
	{"UTF-", "save the file as UTF-8"},
	{"control characters", "save the file as UTF-8 text"},
	{"", "check the indentation, brackets and quotes from this line on"},
}

const noBreakSpace = "\u00a0"

// pasteFixes lists characters that come along with text copied from a web page. The parser reports them as a different
// error on a later line, so they are looked for first.
var pasteFixes = []struct{ mark, fix string }{
	{"\n```", "remove the ``` lines that were copied with it"},
	{":" + noBreakSpace, "replace the no-break space after the colon with a plain space"},
	{"\n" + noBreakSpace, "indent with plain spaces, not no-break spaces"},
}

func syntaxProblem(path string, data []byte, err error) Problem {
	text := "\n" + string(data)
	for _, m := range pasteFixes {
		if at := strings.Index(text, m.mark); at >= 0 {
			return Problem{File: path, Line: strings.Count(text[:at+1], "\n"), Message: "is not valid YAML; " + m.fix}
		}
	}
	p := Problem{File: path}
	complaint := strings.TrimPrefix(err.Error(), "yaml: ")
	if rest, ok := strings.CutPrefix(complaint, "line "); ok {
		var number string
		number, complaint, _ = strings.Cut(rest, ": ")
		p.Line, _ = strconv.Atoi(number)
	}
	for _, m := range syntaxFixes {
		if strings.Contains(complaint, m.complaint) {
			p.Message = "is not valid YAML (" + complaint + "); " + m.fix
			break
		}
	}
	return p.redacted()
}
