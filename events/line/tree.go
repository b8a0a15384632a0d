package line

import (
	"errors"
	"runtime"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// The parser and its tree walker recurse without limit.
const (
	// maxParserFrames allows some hundred levels of nesting.
	maxParserFrames = 2000
	// shallowBytes is too short to nest dangerously. It is also what the parser reads at a time.
	shallowBytes = 1 << 10
	// maxTreeDepth also counts each link in a chain such as a && b && c.
	maxTreeDepth = 2000
)

var (
	errTooLong = errors.New("too long")
	errTooDeep = errors.New("nested too deeply")
)

// ParseBash parses full bash syntax, in bounded time and memory.
func ParseBash(src string) (file *syntax.File, err error) {
	parser := syntax.NewParser(syntax.KeepComments(true))
	switch {
	case len(src) > MaxBytes:
		return nil, errTooLong
	case len(src) <= shallowBytes:
		return parser.Parse(strings.NewReader(src), "")
	}
	// On a stack of its own, the verdict cannot depend on who is calling.
	done := make(chan struct{})
	go func() {
		defer close(done)
		file, err = parser.Parse(depthGuard{strings.NewReader(src)}, "")
	}()
	<-done
	return file, err
}

// depthGuard stops feeding a parser whose stack has grown too deep. Counting
// brackets instead would miss keywords, and trip over code in a here-document.
type depthGuard struct{ src *strings.Reader }

func (g depthGuard) Read(p []byte) (int, error) {
	var frame [1]uintptr
	if runtime.Callers(maxParserFrames, frame[:]) > 0 {
		return 0, errTooDeep
	}
	return g.src.Read(p)
}

// walk is syntax.Walk with a bound on depth. It reports whether it saw the whole tree.
func walk(root syntax.Node, visit func(syntax.Node) (descend bool)) bool {
	depth, whole := 0, true
	syntax.Walk(root, func(node syntax.Node) bool {
		switch {
		case node == nil:
			depth--
		case depth == maxTreeDepth:
			whole = false
		case visit(node):
			depth++
			return true
		}
		return false
	})
	return whole
}

// span is a range of bytes in a line.
type span struct{ start, end int }

// spanOf locates a node. The parser's offsets can overshoot at the end of the input.
func spanOf(src string, node syntax.Node) span {
	end := min(int(node.End().Offset()), len(src))
	return span{min(int(node.Pos().Offset()), end), end}
}

func (s span) in(src string) string { return src[s.start:s.end] }
