package receipt

import (
	"fmt"
	"slices"

	"golang.org/x/mod/sumdb/tlog"

	"qalsh/events"
)

// Span is a run of a tree's leaves, as the fewest complete subtrees that hold it.
type Span struct {
	// End is the index of the leaf that comes next.
	End      int64
	Subtrees []events.Tree
}

// AddLeaf adds a transcript's hash.
func (s *Span) AddLeaf(transcript events.Hash) {
	s.push(events.Tree{Size: 1, Root: events.Hash(tlog.RecordHash(transcript[:]))})
}

// add refuses a subtree that no RFC 6962 tree has in this place.
func (s *Span) add(subtree events.Tree) error {
	if n := subtree.Size; n <= 0 || n&(n-1) != 0 || s.End%n != 0 || n > maxTreeSize-s.End {
		return fmt.Errorf("no subtree of %d entries starts at entry %d", n, s.End)
	}
	s.push(subtree)
	return nil
}

func (s *Span) push(subtree events.Tree) {
	s.End += subtree.Size
	for last := len(s.Subtrees) - 1; last >= 0 && s.Subtrees[last].Size == subtree.Size && s.End%(2*subtree.Size) == 0; last-- {
		subtree, s.Subtrees = join(s.Subtrees[last], subtree), s.Subtrees[:last]
	}
	s.Subtrees = append(s.Subtrees, subtree)
}

// head is the tree of a span that starts at the first leaf.
func (s *Span) head() (tree events.Tree) {
	for _, left := range slices.Backward(s.Subtrees) {
		if tree.Size == 0 {
			tree = left
		} else {
			tree = join(left, tree)
		}
	}
	return tree
}

func join(left, right events.Tree) events.Tree {
	return events.Tree{Size: left.Size + right.Size, Root: events.Hash(tlog.NodeHash(tlog.Hash(left.Root), tlog.Hash(right.Root)))}
}
