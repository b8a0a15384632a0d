package journal

import (
	"context"
	"slices"
	"sync"
)

// The newest frames are kept in memory, up to these bounds.
const (
	recentFrames = 256
	recentBytes  = 1 << 20
)

// recent is the end of the log. A frame is in it once it is synced, and so
// before Apply lets anyone sign a tree with its leaves.
type recent struct {
	mu     sync.Mutex
	last   uint64
	frames [][]byte
	size   int
}

func (r *recent) add(seq uint64, stored []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if seq <= r.last { // a follower reads the start of a fence that it could not finish
		return
	}
	r.last, r.frames, r.size = seq, append(r.frames, stored), r.size+len(stored)
	for len(r.frames) > recentFrames || r.size > recentBytes {
		r.size -= len(r.frames[0])
		r.frames[0], r.frames = nil, r.frames[1:]
	}
}

// since returns the frames that it has after a number, and the number of the frame before them.
func (r *recent) since(after uint64) (before uint64, frames [][]byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	count := min(uint64(len(r.frames)), r.last-min(after, r.last))
	return r.last - count, slices.Clone(r.frames[uint64(len(r.frames))-count:])
}

// Frames gives each every frame after a number, as it is stored, up to the last
// that was synced at the call: all that Apply has seen, and perhaps the start of
// the next commit. It checks no signature. each may keep a frame, and must not change it.
func (j *Journal) Frames(ctx context.Context, after uint64, each func(stored []byte) error) error {
	before, newest := j.recent.since(after)
	give := func(batch [][]byte) error {
		for _, stored := range batch {
			if err := each(stored); err != nil {
				return err
			}
		}
		return nil
	}
	for batch, err := range j.shelf.scan(ctx, after, upTo(before)) {
		if err == nil {
			err = give(batch)
		}
		if err != nil {
			return err
		}
	}
	return give(newest)
}
