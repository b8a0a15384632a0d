package document

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// jsonReader counts lines as it takes the tokens of valid JSON.
type jsonReader struct {
	doc     *Document
	src     string
	decoder *json.Decoder
	offset  int
	line    int
}

func (d *Document) parseJSON(src string) *Node {
	// Only Unmarshal gives a syntax error's offset from the start of the text.
	var syntax *json.SyntaxError
	if err := json.Unmarshal([]byte(src), new(json.RawMessage)); errors.As(err, &syntax) {
		at := max(syntax.Offset-1, 0)
		hint := ""
		if strings.IndexAny(src[at:], smartQuotes) == 0 {
			hint = ": " + useStraightQuotes
		}
		d.Fail(1+strings.Count(src[:at], "\n"), "not valid JSON: %s%s", syntax, hint)
		return nil
	}
	r := &jsonReader{doc: d, src: src, decoder: json.NewDecoder(strings.NewReader(src)), line: 1}
	r.decoder.UseNumber()
	return r.value(0)
}

func (r *jsonReader) token() json.Token {
	token, err := r.decoder.Token()
	end := int(r.decoder.InputOffset())
	r.line += strings.Count(r.src[r.offset:end], "\n")
	r.offset = end
	if err != nil {
		r.doc.Fail(r.line, "not valid JSON: %s", err)
	}
	return token
}

func (r *jsonReader) value(depth int) *Node {
	switch token := r.token().(type) {
	case nil:
		return r.doc.add(Empty, r.line, "", depth)
	case json.Delim:
		return r.collection(token, depth)
	case string:
		node := r.doc.add(Scalar, r.line, token, depth)
		node.quoted = true
		return node
	default:
		return r.doc.add(Scalar, r.line, fmt.Sprint(token), depth)
	}
}

func (r *jsonReader) collection(opening json.Delim, depth int) *Node {
	node := r.doc.add(List, r.line, "", depth)
	if opening == '{' {
		node.kind = Mapping
	}
	for r.doc.err == nil && r.decoder.More() {
		if node.kind == Mapping {
			node.pairs = append(node.pairs, Pair{Key: r.value(depth + 1), Value: r.value(depth + 1)})
		} else {
			node.items = append(node.items, r.value(depth+1))
		}
	}
	r.token()
	r.doc.checkKeys(node)
	return node
}
