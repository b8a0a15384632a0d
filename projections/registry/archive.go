package registry

import (
	"fmt"
	"math/bits"
	"slices"

	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/projections/merkle"
)

// Archive is where a device's archived log ends. Its size is logarithmic in the log's.
type Archive struct {
	Last    events.Position `json:"last"`
	Tree    events.Tree     `json:"tree"`
	Peaks   []events.Hash   `json:"peaks"`
	Batches uint64          `json:"batches"`
	// Marks are of the last batch and those that its Skip pointers lead to, earliest first.
	Marks []fleet.Mark `json:"marks"`
}

// Head points at the last batch, or is zero.
func (a Archive) Head() fleet.Mark { return top(a.Marks) }

// Next returns the pointers that the next batch must carry.
func (a Archive) Next() (prev, skip fleet.Mark) { return a.Head(), top(a.kept()) }

// kept is the marks that the next batch does not skip.
func (a Archive) kept() []fleet.Mark {
	return slices.Clip(a.Marks[:len(a.Marks)-bits.TrailingZeros64(a.Batches+1)])
}

func top(marks []fleet.Mark) fleet.Mark {
	if len(marks) == 0 {
		return fleet.Mark{}
	}
	return marks[len(marks)-1]
}

func (a Archive) with(batch *fleet.Stored, commit uint64) (Archive, error) {
	if batch.Prev != a.Head() || batch.Last.Seq != a.Last.Seq+uint64(len(batch.Frames)) {
		return a, fmt.Errorf("a batch of device %s does not follow its frame %d", batch.Device.Fingerprint(), a.Last.Seq)
	}
	mark := fleet.Mark{Commit: commit, Seq: batch.Last.Seq, Bytes: batch.Prev.Bytes}
	for _, frame := range batch.Frames {
		mark.Bytes += int64(len(frame))
	}
	tree := merkle.Resume(a.Tree.Size, a.Peaks)
	for _, leaf := range batch.Leaves {
		tree.Append(leaf)
	}
	return Archive{Last: batch.Last, Tree: tree.Head(), Peaks: tree.Peaks(), Batches: a.Batches + 1, Marks: append(a.kept(), mark)}, nil
}
