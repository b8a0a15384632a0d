package merkle

import (
	"math/bits"
	"slices"

	"golang.org/x/mod/sumdb/tlog"

	"qalsh/events"
)

// Frontier computes a tree's root in O(log n) memory, and gives no proofs. Its
// zero value is the empty tree. It is not safe for concurrent use.
type Frontier struct {
	size int64
	// peaks are the roots of the complete subtrees, largest first: one for each set bit of size.
	peaks []tlog.Hash
}

// Append adds a transcript's hash as the next leaf.
func (f *Frontier) Append(transcript events.Hash) { f.grow(transcript, func(tlog.Hash) {}) }

// grow adds a leaf, and reports it and each subtree that it completes, which is
// the order of tlog.StoredHashIndex.
func (f *Frontier) grow(transcript events.Hash, completed func(tlog.Hash)) {
	node := tlog.RecordHash(transcript[:])
	completed(node)
	f.size++
	for range bits.TrailingZeros64(uint64(f.size)) {
		last := len(f.peaks) - 1
		node, f.peaks = tlog.NodeHash(f.peaks[last], node), f.peaks[:last]
		completed(node)
	}
	f.peaks = append(f.peaks, node)
}

// Head returns the tree's size and root. The empty tree is the zero Tree.
func (f *Frontier) Head() events.Tree {
	if f.size == 0 {
		return events.Tree{}
	}
	last := len(f.peaks) - 1
	root := f.peaks[last]
	for _, peak := range slices.Backward(f.peaks[:last]) {
		root = tlog.NodeHash(peak, root)
	}
	return events.Tree{Size: f.size, Root: events.Hash(root)}
}

// peakIndexes returns where tlog stores the peaks of a tree, largest first, which is ascending.
func peakIndexes(size int64) []int64 {
	var indexes []int64
	for level := bits.Len64(uint64(size)) - 1; level >= 0; level-- {
		if size>>level&1 == 1 {
			indexes = append(indexes, tlog.StoredHashIndex(level, size>>level-1))
		}
	}
	return indexes
}
