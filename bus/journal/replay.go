package journal

import (
	"context"
	"runtime"
	"sync"

	"qalsh/events"
)

// Replay checks every frame after a position and gives each commit to each. It
// ends at the head as of the call, or with follow when ctx ends or the journal
// does. It sees a commit only once Apply has, and never holds up the writer.
func (j *Journal) Replay(ctx context.Context, after events.Position, follow bool, each func(*events.Commit) error) error {
	_, err := j.replay(ctx, after, follow, each)
	return err
}

// replay also returns the last frame that it read, which may belong to no commit.
func (j *Journal) replay(ctx context.Context, after events.Position, follow bool, each func(*events.Commit) error) (events.Position, error) {
	if err := j.checkHolds(ctx, after); err != nil {
		return after, err
	}
	source := cursor{journal: j}
	defer source.close()
	commits := assembler{at: after}
	head, _ := j.watchHead()
	for follow || commits.at.Seq < head {
		var err error
		if follow {
			if head, err = j.awaitBeyond(ctx, commits.at.Seq); err != nil {
				return commits.at, err
			}
		}
		first := commits.at.Seq + 1
		stored, err := source.fetch(ctx, first, int(min(head-commits.at.Seq, batchFrames)))
		if err != nil {
			return commits.at, err
		}
		frames, errs := j.openFrames(first, stored)
		for i, frame := range frames {
			if errs[i] != nil {
				return commits.at, errs[i]
			}
			commit, err := commits.add(frame)
			if commit != nil {
				err = each(commit)
			}
			if err != nil {
				return commits.at, err
			}
		}
	}
	return commits.at, nil
}

// openFrames uses every core, since signatures are most of a replay's work.
func (j *Journal) openFrames(first uint64, stored [][]byte) ([]opened, []error) {
	frames, errs := make([]opened, len(stored)), make([]error, len(stored))
	workers := min(runtime.GOMAXPROCS(0), len(stored))
	var all sync.WaitGroup
	for worker := range workers {
		all.Go(func() {
			for i := worker; i < len(stored); i += workers {
				frames[i], errs[i] = j.openFrame(first+uint64(i), stored[i])
			}
		})
	}
	all.Wait()
	return frames, errs
}

func (j *Journal) watchHead() (seq uint64, moved <-chan struct{}) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.moved == nil {
		j.moved = make(chan struct{})
	}
	return j.head.Seq, j.moved
}

func (j *Journal) awaitBeyond(ctx context.Context, seq uint64) (head uint64, err error) {
	for {
		head, moved := j.watchHead()
		if head > seq {
			return head, nil
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return 0, ctx.Err()
		case <-j.stopped:
			j.mu.Lock()
			defer j.mu.Unlock()
			return 0, j.ended()
		}
	}
}
