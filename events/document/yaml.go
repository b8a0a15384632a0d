package document

import (
	"errors"
	"strings"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

const (
	smartQuotes       = "“”„‘’‚«»"
	useStraightQuotes = `replace the curly quotes with straight ones (")`
	// lookalikes are what word processors and web pages put for a space or a hyphen.
	lookalikes = "\u00A0\u202F\u200B\uFEFF\u2010\u2011\u2013\u2014\u2212"
	retype     = "holds a character that only looks like a space or a hyphen: type it again"
	quoteStars = `text that starts with * needs quotes, as in "*"`
)

// HasLookalike reports whether s holds a character that passes for a space or a hyphen.
func HasLookalike(s string) bool { return strings.ContainsAny(s, lookalikes) }

// syntaxError is what the parser's errors have in common.
type syntaxError interface {
	GetToken() *token.Token
	GetMessage() string
}

type yamlReader struct {
	doc     *Document
	anchors map[string]ast.Node
}

func (d *Document) parseYAML(src string) *Node {
	tokens := rejoinColons(lexer.Tokenize(src))
	if d.checkTokens(tokens); d.err != nil {
		return nil
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if err != nil {
		d.failSyntax(src, err)
		return nil
	}
	r := &yamlReader{doc: d, anchors: map[string]ast.Node{}}
	for _, doc := range file.Docs {
		if _, directive := doc.Body.(*ast.DirectiveNode); doc.Body != nil && !directive {
			return r.value(doc.Body, 0)
		}
	}
	return d.add(Empty, 1, "", 0)
}

// rejoinColons mends words such as test:unit, which the lexer splits inside
// { } although YAML ends a key only at a colon that a space follows.
func rejoinColons(tokens token.Tokens) (mended token.Tokens) {
	plain := func(t *token.Token) bool { return t.Indicator == token.NotIndicator && t.Type != token.InvalidType }
	for i := 0; i < len(tokens); i++ {
		t := tokens[i]
		if i+2 < len(tokens) && plain(t) && tokens[i+1].Type == token.MappingValueType {
			if after := tokens[i+2]; plain(after) && strings.HasPrefix(after.Origin, after.Value) && after.Position.Line == t.Position.Line {
				t = token.String(t.Value+":"+after.Value, t.Origin+":"+after.Origin, t.Position)
				i += 2
			}
		}
		mended.Add(t)
	}
	return mended
}

// checkTokens refuses what the parser would drop in silence, or would need
// more than linear memory for.
func (d *Document) checkTokens(tokens token.Tokens) {
	var begun, ended bool
	var brackets int
	var columns []int // of the block lists and mappings that are open
	directiveLine := 0
	for _, t := range tokens {
		line := t.Position.Line
		switch {
		case t.Type == token.DirectiveType:
			directiveLine = line
			continue
		case t.Type == token.CommentType || line == directiveLine:
			continue
		case t.Type == token.DocumentHeaderType || t.Type == token.DocumentEndType:
			ended = begun
			continue
		case ended:
			d.Fail(line, "a second YAML document starts here: remove the --- above, so that the file is one")
		}
		begun = true
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			brackets++
		case token.SequenceEndType, token.MappingEndType:
			brackets--
		case token.TagType:
			d.Fail(line, "YAML reads %s as a tag: put text that starts with ! in quotes", Show(t.Value))
		case token.AliasType:
			if t.Next == nil || t.Next.Position.Line != line || t.Next.Indicator != token.NotIndicator {
				d.Fail(line, quoteStars)
			}
		}
		opens := t.Type == token.SequenceEntryType || t.Type == token.MappingKeyType || t.NextType() == token.MappingValueType
		if opens && brackets == 0 {
			for len(columns) > 0 && columns[len(columns)-1] >= t.Position.Column {
				columns = columns[:len(columns)-1]
			}
			columns = append(columns, t.Position.Column)
		}
		if brackets+len(columns) > maxDepth {
			d.failDepth(line)
		}
	}
}

func (d *Document) failSyntax(src string, err error) {
	line, message := 1, err.Error()
	var syntax syntaxError
	if errors.As(err, &syntax) && syntax.GetToken() != nil {
		line, message = syntax.GetToken().Position.Line, syntax.GetMessage()
	}
	lines := strings.Split(src, "\n")
	at := lines[min(max(line, 1), len(lines))-1]
	hint := "check the indentation, and put text that holds : # , [ ] { } in quotes"
	switch {
	case strings.Contains(at, "\t"):
		hint = "indent with spaces, not tabs"
	case strings.ContainsAny(at, smartQuotes):
		hint = useStraightQuotes
	case HasLookalike(at):
		hint = "the line " + retype
	case strings.Contains(message, "escape"):
		hint = "put text that holds a backslash in single quotes"
	}
	d.Fail(line, "not valid YAML (%s): %s", message, hint)
}

func (r *yamlReader) value(node ast.Node, depth int) *Node {
	d, t := r.doc, node.GetToken()
	line := t.Position.Line
	if d.err != nil {
		return &Node{doc: d, line: line}
	}
	switch node := node.(type) {
	case *ast.MappingNode:
		return r.mapping(line, node.Values, depth)
	case *ast.MappingValueNode:
		return r.mapping(line, []*ast.MappingValueNode{node}, depth)
	case *ast.MappingKeyNode:
		return r.value(node.Value, depth)
	case *ast.SequenceNode:
		list := d.add(List, line, "", depth)
		for _, item := range node.Values {
			list.items = append(list.items, r.value(item, depth+1))
		}
		return list
	case *ast.AnchorNode:
		value := r.value(node.Value, depth)
		r.anchors[node.Name.GetToken().Value] = node.Value
		return value
	case *ast.AliasNode:
		name := node.Value.GetToken().Value
		if target, defined := r.anchors[name]; defined {
			return r.value(target, depth+1)
		}
		d.Fail(line, "%s is not an anchor: %s", Show("*"+name), quoteStars)
		return &Node{doc: d, line: line}
	case *ast.LiteralNode:
		block := d.add(Scalar, line, node.Value.Value, depth)
		block.quoted = true
		return block
	}
	return r.scalar(t, depth)
}

func (r *yamlReader) mapping(line int, entries []*ast.MappingValueNode, depth int) *Node {
	mapping := r.doc.add(Mapping, line, "", depth)
	for _, entry := range entries {
		mapping.pairs = append(mapping.pairs, Pair{Key: r.value(entry.Key, depth+1), Value: r.value(entry.Value, depth+1)})
	}
	r.doc.checkKeys(mapping)
	return mapping
}

func (r *yamlReader) scalar(t *token.Token, depth int) *Node {
	d, line := r.doc, t.Position.Line
	if t.Type == token.ImplicitNullType {
		return d.add(Empty, line, "", depth)
	}
	node := d.add(Scalar, line, t.Value, depth)
	node.quoted = t.Type == token.SingleQuoteType || t.Type == token.DoubleQuoteType
	// Each of these would make a rule that looks right and never matches.
	switch {
	case node.quoted:
	case strings.Contains(strings.ReplaceAll(strings.TrimSpace(t.Origin), " ", ""), "\n-"):
		d.Fail(line, "%s runs on into the next line: line up the dashes of a list, or put the text in quotes", Show(t.Value))
	case strings.Contains(strings.TrimSpace(t.Origin), "\t"):
		d.Fail(line, "%s holds a tab: use spaces, not tabs", Show(strings.TrimSpace(t.Origin)))
	}
	return node
}
