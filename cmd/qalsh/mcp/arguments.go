package mcp

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"qalsh/events"
	"qalsh/events/text"
)

const (
	// maxEchoBytes bounds a caller's word that an error repeats, and maxHintBytes a list that it offers.
	maxEchoBytes = 80
	maxHintBytes = 1 << 10
	// maxInteger is the largest whole number that JSON carries exactly.
	maxInteger = 1 << 53
)

// parameter is one argument as a tool offers it. Its name gives its type.
type parameter struct {
	name, description    string
	required, mayBeEmpty bool
	choices              []events.JobVerb
}

func optional(name, description string) parameter {
	return parameter{name: name, description: description}
}

func required(name, description string) parameter {
	return parameter{name: name, description: description, required: true}
}

func (p parameter) orEmpty() parameter {
	p.mayBeEmpty = true
	return p
}

func (p parameter) oneOf(choices ...events.JobVerb) parameter {
	p.choices = choices
	return p
}

// arguments holds those of every tool. Each tool's parameters say which it takes.
type arguments struct {
	host, shellID, requestID string
	command, jobID           string
	verb                     events.JobVerb
	timeout                  events.Millis
	async                    bool
	offset                   *int64
	file                     events.FileOp
}

// field is an argument's JSON type, and how to store a value of it.
type field struct {
	kind string
	set  func(value json.RawMessage) error
}

func (a *arguments) field(name string) field {
	switch name {
	case "host":
		return textField(&a.host)
	case "shell_id":
		return textField(&a.shellID)
	case "request_id":
		return textField(&a.requestID)
	case "command":
		return textField(&a.command)
	case "job_id":
		return textField(&a.jobID)
	case "action":
		return textField((*string)(&a.verb))
	case "timeout_seconds":
		return secondsField(&a.timeout)
	case "async":
		return switchField(&a.async)
	case "path":
		return textField(&a.file.Path)
	case "content":
		return textField(&a.file.Content)
	case "old_text":
		return textField(&a.file.OldText)
	case "new_text":
		return textField(&a.file.NewText)
	case "hash":
		return textField(&a.file.Hash)
	case "offset":
		return integerField(func(n int64) { a.offset, a.file.Offset = &n, n })
	case "limit":
		return integerField(func(n int64) { a.file.Limit = n })
	case "start_line":
		return integerField(func(n int64) { a.file.StartLine = n })
	case "end_line":
		return integerField(func(n int64) { a.file.EndLine = n })
	case "insert_after_line":
		return integerField(func(n int64) { a.file.InsertAfter = &n })
	}
	panic("no field holds the parameter " + name)
}

func textField(to *string) field {
	return field{"string", func(value json.RawMessage) error {
		if json.Unmarshal(value, to) != nil {
			return errors.New("a string")
		}
		return nil
	}}
}

func switchField(to *bool) field {
	return field{"boolean", func(value json.RawMessage) error {
		if json.Unmarshal(value, to) != nil {
			return errors.New("true or false")
		}
		return nil
	}}
}

// integerField also takes 5.0, which JSON Schema counts as an integer.
func integerField(set func(int64)) field {
	return field{"integer", func(value json.RawMessage) error {
		n, err := strconv.ParseFloat(string(value), 64)
		if err != nil || n != math.Trunc(n) || math.Abs(n) > maxInteger {
			return errors.New("a whole number")
		}
		set(int64(n))
		return nil
	}}
}

func secondsField(to *events.Millis) field {
	return field{"number", func(value json.RawMessage) error {
		seconds, err := strconv.ParseFloat(string(value), 64)
		if err != nil || seconds < 0 || seconds > events.MaxTimeLimit.Seconds() {
			return fmt.Errorf("a number of seconds from 0 to %.0f", events.MaxTimeLimit.Seconds())
		}
		*to = events.Millis(math.Ceil(seconds * 1000))
		return nil
	}}
}

// parse reads a call's arguments. A null counts as left out, since some clients send one for each that is.
func (a *arguments) parse(t *tool, raw json.RawMessage) error {
	var given map[string]json.RawMessage
	if len(raw) > 0 && json.Unmarshal(raw, &given) != nil {
		return fmt.Errorf("the arguments must be an object; %s", t.usage())
	}
	var missing *parameter
	for i := range t.parameters {
		p := &t.parameters[i]
		value, present := given[p.name]
		delete(given, p.name)
		if !present || string(value) == "null" || string(value) == `""` && p.required && !p.mayBeEmpty {
			if p.required && missing == nil {
				missing = p
			}
			continue
		}
		if wanted := a.field(p.name).set(value); wanted != nil {
			return fmt.Errorf("%s must be %w, not %s", p.name, wanted, text.Visible(text.Clip(string(value), maxEchoBytes)))
		}
		if p.choices != nil && !slices.Contains(p.choices, a.verb) {
			return fmt.Errorf("%s must be one of %s, not %s", p.name, joined(p.choices), shown(string(a.verb)))
		}
	}
	switch {
	case len(given) > 0:
		return fmt.Errorf("there is no argument %s; %s", shown(slices.Min(slices.Collect(maps.Keys(given)))), t.usage())
	case missing != nil:
		return fmt.Errorf("%s is required: %s", missing.name, missing.description)
	}
	return nil
}

func (t *tool) usage() string {
	var names []string
	for _, p := range t.parameters {
		names = append(names, p.name)
	}
	return fmt.Sprintf("%s takes %s", t.name, joined(names))
}

func joined[T ~string](words []T) string {
	plain := make([]string, len(words))
	for i, word := range words {
		plain[i] = string(word)
	}
	return strings.Join(plain, ", ")
}

// shown is a caller's word as an error may repeat it.
func shown(word string) string { return text.Quote(text.Clip(word, maxEchoBytes)) }
