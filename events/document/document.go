// Package document reads a YAML or JSON settings file into one kind of tree,
// in which every value keeps its line and the text that was typed. Asking a
// value for a type that it does not have records an error, so a reader takes
// all that it wants and then looks at Err once.
package document

import (
	"fmt"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"qalsh/events/text"
)

const (
	// maxDepth bounds the nesting of lists and mappings.
	maxDepth = 16
	// maxValues and maxTextBytes bound a document, with each alias counted in full.
	maxValues    = 300_000
	maxTextBytes = 4 << 20
	// maxShownBytes bounds a value within a message.
	maxShownBytes = 60
)

// Error is a fault at one line of a file.
type Error struct {
	Path    string
	Line    int
	Message string
}

func (e *Error) Error() string { return fmt.Sprintf("%s: line %d: %s", e.Path, e.Line, e.Message) }

// Document is a parsed file, and the first fault found in it.
type Document struct {
	Root *Node

	path              string
	values, textBytes int
	err               *Error
}

// Parse reads data as JSON if path ends in .json, and otherwise as YAML.
func Parse(path string, data []byte) (*Document, error) {
	d := &Document{path: path}
	src := strings.ReplaceAll(strings.TrimPrefix(string(data), "\uFEFF"), "\r\n", "\n")
	number := 0
	for line := range strings.Lines(src) {
		number++
		if !utf8.ValidString(line) || strings.ContainsRune(line, 0) {
			d.Fail(number, "this is not UTF-8 text: save the file as UTF-8")
			return nil, d.err
		}
	}
	if strings.EqualFold(filepath.Ext(path), ".json") {
		d.Root = d.parseJSON(src)
	} else {
		d.Root = d.parseYAML(src)
	}
	if d.err != nil {
		return nil, d.err
	}
	return d, nil
}

// Fail records a fault, unless there is one already.
func (d *Document) Fail(line int, format string, args ...any) {
	if d.err == nil {
		d.err = &Error{Path: d.path, Line: max(line, 1), Message: fmt.Sprintf(format, args...)}
	}
}

// Err returns the first fault, as an *Error, or nil.
func (d *Document) Err() error {
	if d.err == nil {
		return nil
	}
	return d.err
}

// add makes a node and charges it to the document's bounds.
func (d *Document) add(kind Kind, line int, value string, depth int) *Node {
	d.values++
	d.textBytes += len(value)
	switch {
	case depth > maxDepth:
		d.failDepth(line)
	case d.values > maxValues || d.textBytes > maxTextBytes:
		d.Fail(line, "the file is too large once its aliases are filled in: it may hold %d values and %d bytes", maxValues, maxTextBytes)
	}
	return &Node{doc: d, kind: kind, line: line, value: value}
}

func (d *Document) failDepth(line int) {
	d.Fail(line, "lists and mappings are nested more than %d deep", maxDepth)
}

// checkKeys refuses a mapping that has a key twice, or a key that is not text.
func (d *Document) checkKeys(mapping *Node) {
	lines := make(map[string]int, len(mapping.pairs))
	for _, pair := range mapping.pairs {
		key := pair.Key
		if key.kind == List || key.kind == Mapping {
			d.Fail(key.line, "a key must be a word, not %s", key.describe())
		}
		if first, seen := lines[key.value]; seen {
			d.Fail(key.line, "%s is already set on line %d: keep one, or merge the two", Show(key.value), first)
		}
		lines[key.value] = key.line
	}
}

// Show quotes a short form of a value for a message.
// It stops where a URL's host begins, since an anchor's or a webhook's often holds a secret.
func Show(value string) string {
	if scheme, _, found := strings.Cut(value, "://"); found {
		value = scheme + "://…"
	}
	return "`" + text.Visible(text.Clip(value, maxShownBytes)) + "`"
}
