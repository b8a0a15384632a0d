package policy

import (
	"bytes"
	"iter"
	"math/bits"
	"strings"
)

// maxKeyBytes is as much of a pattern as the index looks at. It bounds the work at each place in a subject.
const maxKeyBytes = 64

// index narrows numbered patterns to those that could match a subject, in time
// that does not grow with their number. It knows each by its literal start or,
// where that is empty, by its longest literal piece.
type index struct {
	starts, pieces trie
	size           int
}

type trie struct {
	labels   []byte
	children []*trie
	items    []int
}

// add enters the next pattern, which matches only what begins with start.
func (x *index) add(start string) {
	x.starts.add(start, x.size)
	x.size++
}

// addPattern enters the next pattern, in which * is any run.
func (x *index) addPattern(source string) {
	pieces := strings.Split(source, "*")
	longest := ""
	for _, piece := range pieces {
		if len(piece) > len(longest) {
			longest = piece
		}
	}
	if pieces[0] != "" || longest == "" {
		x.add(pieces[0])
		return
	}
	x.pieces.add(longest, x.size)
	x.size++
}

func (t *trie) add(key string, item int) {
	for i := range min(len(key), maxKeyBytes) {
		child := t.child(key[i])
		if child == nil {
			child = &trie{}
			t.labels, t.children = append(t.labels, key[i]), append(t.children, child)
		}
		t = child
	}
	t.items = append(t.items, item)
}

func (t *trie) child(label byte) *trie {
	if i := bytes.IndexByte(t.labels, label); i >= 0 {
		return t.children[i]
	}
	return nil
}

// candidates yields, in order, every pattern that could match subject. If
// open is set, subject is only the start of what is to be matched.
func (x *index) candidates(subject string, open bool) iter.Seq[int] {
	return func(yield func(int) bool) {
		var room [16]uint64
		found := append(itemSet(room[:0]), make(itemSet, (x.size+63)/64)...)
		last := x.starts.walk(subject, found)
		switch {
		case open:
			last.collect(found)
			x.pieces.collect(found)
		case len(x.pieces.labels) > 0:
			for i := range len(subject) {
				x.pieces.walk(subject[i:], found)
			}
		}
		for block, set := range found {
			for ; set != 0; set &= set - 1 {
				if !yield(block*64 + bits.TrailingZeros64(set)) {
					return
				}
			}
		}
	}
}

// walk finds the keys that begin s. It returns the node at the end of s, or nil.
func (t *trie) walk(s string, found itemSet) *trie {
	for i := 0; t != nil; i++ {
		found.add(t.items)
		if i == len(s) {
			break
		}
		t = t.child(s[i])
	}
	return t
}

// collect finds every key beneath a node.
func (t *trie) collect(found itemSet) {
	if t == nil {
		return
	}
	found.add(t.items)
	for _, child := range t.children {
		child.collect(found)
	}
}

type itemSet []uint64

// add takes the items of one node. No item is in two, so one that is already there stands for all.
func (s itemSet) add(items []int) {
	for _, item := range items {
		bit := uint64(1) << (item % 64)
		if s[item/64]&bit != 0 {
			return
		}
		s[item/64] |= bit
	}
}
