package client

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"

	"qalsh/events/text"
)

// setting is a value in the settings file. A nil one is a key that is absent.
// The file is read from its syntax tree because the library's decoder cannot
// tell an absent key from an empty one, and turns one type into another unasked.
type setting struct {
	key  string
	line int
	node ast.Node
}

func parseYAML(data []byte) (*setting, error) {
	data = bytes.ReplaceAll(bytes.TrimPrefix(data, []byte("\uFEFF")), []byte("\r\n"), []byte("\n"))
	file, err := parser.ParseBytes(data, 0)
	if wrong, ok := errors.AsType[yaml.Error](err); ok && wrong.GetToken() != nil {
		return nil, fmt.Errorf("line %d: %s", wrong.GetToken().Position.Line, text.Visible(wrong.GetMessage()))
	}
	if err != nil {
		return nil, err
	}
	top := &setting{key: "the file", line: 1}
	for _, document := range file.Docs {
		if document.Body == nil {
			continue
		}
		if top.node != nil {
			return nil, newSetting("", document.Body).errorf("the file must hold one YAML document")
		}
		top.node = document.Body
	}
	return top, nil
}

func newSetting(key string, node ast.Node) *setting {
	return &setting{key: key, line: node.GetToken().Position.Line, node: node}
}

func (s *setting) errorf(format string, args ...any) error {
	return fmt.Errorf("line %d: %s", s.line, fmt.Sprintf(format, args...))
}

func (s *setting) empty() bool { return s == nil || s.node == nil || s.node.Type() == ast.NullType }

func (s *setting) has(key string) bool {
	mapping, ok := s.node.(*ast.MappingNode)
	return ok && slices.ContainsFunc(mapping.Values, func(pair *ast.MappingValueNode) bool { return pair.Key.GetToken().Value == key })
}

// fields returns a mapping's values, and refuses any other key than those given.
func (s *setting) fields(keys ...string) (map[string]*setting, error) {
	mapping, ok := s.node.(*ast.MappingNode)
	if !ok {
		return nil, s.errorf("%s must have keys, such as %s", s.key, keys[0])
	}
	fields := map[string]*setting{}
	for _, pair := range mapping.Values {
		field := newSetting(pair.Key.GetToken().Value, pair.Key)
		if !slices.Contains(keys, field.key) {
			return nil, field.errorf("unknown key %s: the keys here are %s", text.Quote(field.key), listOrNone(keys))
		}
		field.node = pair.Value
		fields[field.key] = field
	}
	return fields, nil
}

// list returns a sequence's items. Any other value is a list of one, and no value a list of none.
func (s *setting) list() []*setting {
	if s.empty() {
		return nil
	}
	sequence, ok := s.node.(*ast.SequenceNode)
	if !ok {
		return []*setting{s}
	}
	items := make([]*setting, len(sequence.Values))
	for i, node := range sequence.Values {
		items[i] = newSetting(s.key, node)
	}
	return items
}

// string returns a scalar as it is written, or "" if the key is absent.
func (s *setting) string() (string, error) {
	if s == nil {
		return "", nil
	}
	var value string
	switch node := s.node.(type) {
	case *ast.StringNode:
		value = node.Value
	case *ast.LiteralNode:
		value = node.Value.Value
	case *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode:
		value = node.GetToken().Value
	}
	if value == "" {
		return "", s.errorf("%s needs some text; put it in quotes if it starts with *, & or !", s.key)
	}
	return value, nil
}

// strings returns nil only if the key is absent.
func (s *setting) strings(checks ...func(string) error) ([]string, error) {
	if s == nil {
		return nil, nil
	}
	values := []string{}
	for _, item := range s.list() {
		value, err := item.string()
		if err != nil {
			return nil, err
		}
		for _, check := range checks {
			if err := check(value); err != nil {
				return nil, item.errorf("%v", err)
			}
		}
		values = append(values, value)
	}
	return values, nil
}

func (s *setting) someStrings(checks ...func(string) error) ([]string, error) {
	values, err := s.strings(checks...)
	if err == nil && len(values) == 0 {
		err = s.errorf("%s must not be empty", s.key)
	}
	return values, err
}

func (s *setting) number(least, most int64) (*int64, error) {
	if s == nil {
		return nil, nil
	}
	if node, ok := s.node.(*ast.IntegerNode); ok {
		if n, err := strconv.ParseInt(node.Token.Value, 10, 64); err == nil && n >= least && n <= most {
			return &n, nil
		}
	}
	return nil, s.errorf("%s must be a whole number from %d to %d", s.key, least, most)
}
