// Package filetest writes the files that tests of the loaders read.
package filetest

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"imdp/internal/platform/yamlfile"
)

// Write puts text in dir under name, and returns the path. For each file:keys/NAME in the text
// that does not exist, it writes Secret(NAME) there.
func Write(t testing.TB, dir, name, text string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "keys"), 0o700))
	for _, match := range regexp.MustCompile(`file:keys/([\w.-]+)`).FindAllStringSubmatch(text, -1) {
		if _, err := os.Stat(filepath.Join(dir, "keys", match[1])); err != nil {
			Write(t, dir, "keys/"+match[1], Secret(match[1])+"\n")
		}
	}
	path := filepath.Join(dir, name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// Secret returns the content of the key file that Write makes under that name.
func Secret(name string) string { return name + "-0123456789abcdef0123456789abcdef" }

// Read returns the text of a file.
func Read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// Replace changes the first occurrence of old in a file. The file must contain it.
func Replace(t testing.TB, path, old, with string) {
	t.Helper()
	text := Read(t, path)
	require.Contains(t, text, old)
	Write(t, filepath.Dir(path), filepath.Base(path), strings.Replace(text, old, with, 1))
}

// RequireProblems requires exactly the given problems, in order. Each is a part of "LINE: KEY: MESSAGE".
func RequireProblems(t testing.TB, err error, parts ...string) {
	t.Helper()
	var problems yamlfile.Problems
	require.ErrorAs(t, err, &problems)
	require.Len(t, problems, len(parts), err.Error())
	for i, p := range problems {
		require.Contains(t, fmt.Sprintf("%d: %s: %s", p.Line, p.Key, p.Message), parts[i])
	}
}
