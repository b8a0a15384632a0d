package journal

import (
	"context"

	"qalsh/events"
)

// Replay checks every frame after a position, on every core, and gives each
// commit to each, in order. It ends at the head as of the call, or with follow
// when ctx ends or the journal does. It sees a commit only once Apply has, and
// never holds up the writer.
func (j *Journal) Replay(ctx context.Context, after events.Position, follow bool, each func(*events.Commit) error) error {
	if err := j.shelf.checkHolds(ctx, after); err != nil {
		return err
	}
	until := upTo(j.Head().Seq)
	if follow {
		until = func(reached uint64) (uint64, error) { return j.awaitBeyond(ctx, reached) }
	}
	return j.shelf.decode(ctx, &assembler{at: after}, until, each)
}

// Head is the last frame that is synced and applied.
func (j *Journal) Head() events.Position {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.head
}

func (j *Journal) setHead(at events.Position) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.head = at
	if j.moved != nil {
		close(j.moved)
		j.moved = nil
	}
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
