package document

import (
	"slices"
	"strconv"
	"strings"
	"time"
)

// Kind is the shape of a value.
type Kind int

// The shapes. Empty is a value that is left out, or JSON's null.
const (
	Empty Kind = iota
	Scalar
	List
	Mapping
)

// Node is one value. A nil Node is a key that is not there: its methods give
// the default that they are passed, or nothing.
type Node struct {
	doc    *Document
	kind   Kind
	line   int
	name   string // of the key that it is under, for messages
	value  string
	quoted bool
	items  []*Node
	pairs  []Pair
}

// Pair is one entry of a mapping.
type Pair struct{ Key, Value *Node }

// Kind returns the value's shape.
func (n *Node) Kind() Kind {
	if n == nil {
		return Empty
	}
	return n.kind
}

// Line returns the line on which the value starts, or 0.
func (n *Node) Line() int {
	if n == nil {
		return 0
	}
	return n.line
}

// IsNull reports whether there is no value, or one that says null.
func (n *Node) IsNull() bool { return n.Kind() == Empty || n.IsBare("null", "~") }

// IsBare reports whether the value is one of the words, in any case and without quotes.
func (n *Node) IsBare(words ...string) bool {
	return n.Kind() == Scalar && !n.quoted && slices.Contains(words, strings.ToLower(n.value))
}

// Fail records a fault in this value.
func (n *Node) Fail(format string, args ...any) {
	if n.name != "" {
		format = "%s: " + format
		args = append([]any{n.name}, args...)
	}
	n.doc.Fail(n.line, format, args...)
}

// Want records that the value is not what it has to be.
func (n *Node) Want(what string) { n.Fail("expected %s, and found %s", what, n.describe()) }

func (n *Node) describe() string {
	switch {
	case n.kind == List:
		return "a list"
	case n.kind == Mapping:
		return "a mapping (text that holds \": \" needs quotes)"
	case n.kind == Empty:
		return "no value"
	case n.quoted:
		return "the quoted text " + Show(n.value)
	}
	return Show(n.value)
}

// Word returns a scalar as it was typed, whatever else it looks like.
func (n *Node) Word() string {
	switch {
	case n.kind != Scalar:
		n.Want("text")
	case strings.ContainsRune(n.value, 0):
		n.Fail("%s holds a NUL character", Show(n.value))
	case n.quoted:
	case strings.Trim(n.value, smartQuotes) != n.value:
		n.Fail("%s: %s", Show(n.value), useStraightQuotes)
	case HasLookalike(n.value):
		n.Fail("%s %s, or put the text in quotes", Show(n.value), retype)
	}
	return n.value
}

// Prose returns text that is only ever shown to people, and so may be anything or nothing.
func (n *Node) Prose() string {
	if n.IsNull() {
		return ""
	}
	if n.kind != Scalar {
		n.Want("text")
	}
	return n.value
}

// Text returns a scalar that is not empty.
func (n *Node) Text(otherwise string) string {
	if n == nil {
		return otherwise
	}
	if n.kind == Scalar && strings.TrimSpace(n.value) == "" || n.IsBare("null") {
		n.Want("some text")
	}
	return n.Word()
}

// Choice returns a scalar that must be one of the choices.
func (n *Node) Choice(otherwise string, choices ...string) string {
	if n == nil {
		return otherwise
	}
	if n.kind != Scalar || !slices.Contains(choices, n.value) {
		n.Want("one of " + strings.Join(choices, ", "))
	}
	return n.value
}

// Bool returns a truth value.
func (n *Node) Bool(otherwise bool) bool {
	switch {
	case n.IsBare("true", "yes", "on"):
		return true
	case n.IsBare("false", "no", "off"):
		return false
	case n != nil:
		n.Want("true or false")
	}
	return otherwise
}

// Int returns a whole number within bounds.
func (n *Node) Int(otherwise, least, most int64) int64 {
	if n == nil {
		return otherwise
	}
	number, ok := n.number()
	if !ok || number < float64(least) || number > float64(most) || number != float64(int64(number)) {
		n.Want("a whole number from " + strconv.FormatInt(least, 10) + " to " + strconv.FormatInt(most, 10) + ", in plain digits")
		return otherwise
	}
	return int64(number)
}

// Seconds returns a length of time, from a millisecond up.
func (n *Node) Seconds(otherwise, most time.Duration) time.Duration {
	if n == nil {
		return otherwise
	}
	number, ok := n.number()
	if !ok || number < time.Millisecond.Seconds() || number > most.Seconds() {
		n.Want("a number of seconds above 0 and at most " + strconv.Itoa(int(most.Seconds())) + ", with no unit")
		return otherwise
	}
	return time.Duration(number * float64(time.Second)).Round(time.Millisecond)
}

// number takes decimal forms only. 010 is eight to some readers and ten to others.
func (n *Node) number() (float64, bool) {
	digits := n.value
	foreign := func(r rune) bool { return !strings.ContainsRune("0123456789.eE+-", r) }
	octal := len(digits) > 1 && digits[0] == '0' && digits[1] != '.'
	number, err := strconv.ParseFloat(digits, 64)
	return number, n.kind == Scalar && !n.quoted && err == nil && !octal && !strings.ContainsFunc(digits, foreign)
}

// Items returns a list's values. Null is an empty list.
func (n *Node) Items() []*Node {
	if n.IsNull() {
		return nil
	}
	if n.kind != List {
		n.Want("a list, such as [a, b]")
	}
	for _, item := range n.items {
		item.name = n.name
	}
	return n.items
}

// Pairs returns the entries of a mapping whose keys are the author's to choose.
func (n *Node) Pairs() []Pair {
	if n.IsNull() {
		return nil
	}
	if n.kind != Mapping {
		n.Want("keys with values, such as `key: value`")
	}
	for _, pair := range n.pairs {
		pair.Key.name = n.name
		pair.Value.name = strings.Trim(Show(pair.Key.value), "`")
		if pair.Value.kind == Empty {
			pair.Value.line = pair.Key.line
		}
	}
	return n.pairs
}

// Fields returns a mapping's values by key. Any key but those given is a fault.
func (n *Node) Fields(keys []string) map[string]*Node {
	fields := map[string]*Node{}
	for _, pair := range n.Pairs() {
		key := pair.Key.value
		if slices.Contains(keys, key) {
			fields[key] = pair.Value
		} else if n.doc.err == nil {
			pair.Key.Fail("unknown key %s: %s", Show(key), Nearest(key, keys))
		}
	}
	return fields
}
