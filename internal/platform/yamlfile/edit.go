package yamlfile

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

const byteOrderMark = "\ufeff"

// Edit adds items to lists by inserting text, so that every other byte of the file stays as it is.
type Edit struct {
	file    *File
	lines   []string
	starts  []int
	newline string
	splices []splice
	// want counts the scalars that the edited file must contain. Result uses it to check the edit.
	want map[string]int
}

// splice replaces the bytes from start to end.
type splice struct {
	start, end int
	text       string
}

// Edit starts a set of changes to the file.
func (f *File) Edit() *Edit {
	e := &Edit{file: f, newline: "\n", want: map[string]int{}}
	if bytes.Contains(f.Data, []byte("\r\n")) {
		e.newline = "\r\n"
	}
	text := strings.TrimPrefix(string(f.Data), byteOrderMark)
	offset := len(f.Data) - len(text)
	for line := range strings.Lines(text) {
		e.lines = append(e.lines, line)
		e.starts = append(e.starts, offset)
		offset += len(line)
	}
	e.starts = append(e.starts, offset)
	countScalars(f.Root(), "", e.want)
	return e
}

// Append adds items to the list under a key of mapping, and creates the list if there is none. items is a YAML block
// list with no indentation. If two lists end on the same line, append to the inner one first.
func (e *Edit) Append(mapping Value, key, items string) {
	if items == "" {
		return
	}
	if mapping.IsSet() && !mapping.IsMapping() {
		mapping.Problem("must be a mapping of `key: value` lines")
		return
	}
	list := mapping.Get(key)
	added, err := Parse(e.file.Path, []byte(items))
	if err != nil || max(list.line, mapping.line) > max(len(e.lines), 1) {
		list.Problem("cannot be added to; save the file as UTF-8 with LF or CRLF line ends")
		return
	}
	countScalars(added.Root(), "."+unindexed(list.key), e.want)
	flow := string(added.Root().JSON())
	inFlow := mapping.IsMapping() && mapping.node.source.Style&yaml.FlowStyle != 0
	indent := 0
	if mapping.IsMapping() && len(mapping.node.keys) > 0 {
		indent = mapping.node.source.Content[0].Column - 1
	}
	switch {
	case !list.Written() && inFlow:
		e.insertInFlow(mapping.node, '{', strconv.Quote(key)+": "+flow)
	case !list.Written() && !mapping.IsSet():
		e.insertLines(len(e.lines), 0, key+":\n"+indented(items, 2))
	case !list.Written():
		e.insertLines(e.blockEnd(mapping.node.source.Line, indent, ""), indent, key+":\n"+indented(items, 2))
	case !list.IsSet() || len(list.List()) == 0:
		e.fillEmpty(list, inFlow, flow, indented(items, indent+2))
	case list.node.source.Style&yaml.FlowStyle != 0:
		e.insertInFlow(list.node, '[', flow[1:len(flow)-1])
	default:
		first := list.line + max(slices.IndexFunc(e.lines[list.line:], isContent), 0)
		indent = indentOf(e.lines[min(first, len(e.lines)-1)])
		e.insertLines(e.blockEnd(first, indent, "-"), indent, items)
	}
}

// Result returns the edited text. It parses that text first, and fails unless it contains exactly the old values and
// the new items.
func (e *Edit) Result() ([]byte, error) {
	if err := e.file.Err(); err != nil {
		return nil, err
	}
	slices.SortStableFunc(e.splices, func(a, b splice) int { return cmp.Compare(a.start, b.start) })
	var out []byte
	done := 0
	for _, s := range e.splices {
		out = append(append(out, e.file.Data[done:max(done, s.start)]...), s.text...)
		done = max(done, s.end)
	}
	out = append(out, e.file.Data[done:]...)
	got := map[string]int{}
	edited, err := Parse(e.file.name, out)
	if err == nil {
		countScalars(edited.Root(), "", got)
		err = edited.Err()
	}
	if err != nil || !maps.Equal(got, e.want) {
		const message = "cannot be added to without changing something else; " +
			"write its lists out in place, not through an alias"
		return nil, Problems{{File: e.file.name, Message: message}}
	}
	return out, nil
}

// fillEmpty replaces an empty value ([], null or nothing) with the items.
func (e *Edit) fillEmpty(list Value, inFlow bool, flow, block string) {
	start := e.offset(list.node)
	empty := list.node.source.Value
	if list.IsSet() {
		empty = "[]"
	}
	switch {
	case list.IsSet() && !bytes.HasPrefix(e.file.Data[start:], []byte(empty)):
		e.insertInFlow(list.node, '[', flow[1:len(flow)-1])
	case inFlow:
		e.splices = append(e.splices, splice{start, start + len(empty), flow})
	default:
		e.splices = append(e.splices, splice{len(bytes.TrimRight(e.file.Data[:start], " ")), start + len(empty), ""})
		e.insertLines(min(list.node.line, len(e.lines)), 0, block)
	}
}

// insertInFlow inserts text at the start of a list or mapping in brackets. It cannot append, because the parser does
// not report where such a value ends.
func (e *Edit) insertInFlow(n *node, bracket byte, text string) {
	at := e.offset(n)
	at += bytes.IndexByte(e.file.Data[at:], bracket) + 1
	if len(n.items) > 0 {
		text += ", "
	}
	e.splices = append(e.splices, splice{at, at, text})
}

// insertLines puts text after the given number of lines.
func (e *Edit) insertLines(after, indent int, text string) {
	text = indented(text, indent)
	if after > 0 && !strings.HasSuffix(e.lines[after-1], "\n") {
		text = "\n" + strings.TrimSuffix(text, "\n")
	}
	e.splices = append(e.splices, splice{e.starts[after], e.starts[after], strings.ReplaceAll(text, "\n", e.newline)})
}

// blockEnd finds the last line of a block whose entries are indented by indent and start with marker. It returns that
// line's number.
func (e *Edit) blockEnd(from, indent int, marker string) int {
	end := min(from, len(e.lines))
	for i := end; i < len(e.lines); i++ {
		line := e.lines[i]
		entry := indentOf(line) == indent && strings.HasPrefix(line[indent:], marker) &&
			!strings.HasPrefix(line, "---") &&
			!strings.HasPrefix(line, "...")
		if indentOf(line) > indent && strings.TrimSpace(line) != "" || isContent(line) && entry {
			end = i + 1
		} else if isContent(line) {
			break
		}
	}
	return end
}

// offset turns the parser's line and column, which counts characters, into a count of bytes.
func (e *Edit) offset(n *node) int {
	if n.source.Line > len(e.lines) {
		return len(e.file.Data)
	}
	line := []rune(e.lines[n.source.Line-1])
	return min(e.starts[n.source.Line-1]+len(string(line[:min(n.source.Column-1, len(line))])), len(e.file.Data))
}

func indentOf(line string) int { return len(line) - len(strings.TrimLeft(line, " ")) }

func isContent(line string) bool {
	line = strings.TrimSpace(line)
	return line != "" && line[0] != '#'
}

func indented(text string, indent int) string {
	var out strings.Builder
	for line := range strings.Lines(text) {
		out.WriteString(strings.Repeat(" ", indent) + line)
	}
	return out.String()
}

// countScalars counts each scalar by its text and the keys that lead to it. Positions in lists are ignored.
func countScalars(v Value, path string, counts map[string]int) {
	switch {
	case v.IsMapping():
		for key, member := range v.Members() {
			countScalars(member, path+"."+key, counts)
		}
	case v.IsList():
		for _, item := range v.List() {
			countScalars(item, path, counts)
		}
	case v.IsSet():
		counts[path+"="+v.Text()]++
	}
}

func unindexed(key string) string {
	steps := strings.Split(key, ".")
	for i := range steps {
		steps[i], _, _ = strings.Cut(steps[i], "[")
	}
	return strings.Join(steps, ".")
}
