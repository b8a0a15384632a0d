package journal

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"

	"qalsh/events"
	"qalsh/events/identity"
)

// ErrDiverged is wrapped by Import when the log is not the start of the frames that it was given.
var ErrDiverged = errors.New("the frames are of another history than the log")

// Import fills an empty or shorter log, which must not be open, and returns its
// last frame. The frames start at frame 1, or at any up to the one that the log
// needs next. It checks their signatures and their chain, and needs no log key.
// After an error the log holds a checked part of them, and Import can go on from there.
func Import(ctx context.Context, store Store, name string, writer identity.Key, frames iter.Seq2[[]byte, error]) (events.Position, error) {
	shelf, err := openShelf(ctx, store, keys{log: name, writer: writer})
	if err != nil {
		return events.Position{}, err
	}
	defer shelf.close()
	if len(shelf.archives) > 0 {
		return events.Position{}, fmt.Errorf("the log %s has archive files, which cannot be read without its key: rebuild it instead", name)
	}
	head, err := shelf.position(ctx, shelf.last)
	if err != nil {
		return head, err
	}
	type checked struct {
		opened
		stored []byte
		err    error
	}
	check := func(_ uint64, stored []byte) (checked, error) {
		frame, at, err := events.OpenFrame(stored, name, writer)
		return checked{opened{Frame: frame, at: at}, stored, err}, nil // only its place in the order can name a bad frame
	}
	var at events.Position
	err = inOrder(singly(frames), 1, runtime.GOMAXPROCS(0), oneByOne(check), func(frame checked) error {
		if frame.err != nil {
			return damaged(at.Seq+1, frame.err)
		}
		if at.Seq == 0 && frame.Seq > 1 && frame.Seq <= head.Seq+1 {
			at = events.Position{Seq: frame.Seq - 1, Hash: frame.Prev}
		}
		if err := frame.Follows(at); err != nil {
			return damaged(at.Seq+1, err)
		}
		if at.Seq == head.Seq && at != head || frame.Seq == head.Seq && frame.at != head {
			return fmt.Errorf("%w: they differ at frame %d", ErrDiverged, head.Seq)
		}
		if at = frame.at; at.Seq <= head.Seq {
			return ctx.Err()
		}
		if err := shelf.put(at.Seq, frame.stored, func(error) {}); err != nil {
			return err
		}
		head = at
		return ctx.Err()
	})
	if err == nil && at.Seq > 0 && at.Seq < head.Seq {
		if err = shelf.checkHolds(ctx, at); err != nil {
			err = fmt.Errorf("%w: %w", ErrDiverged, err)
		}
	}
	if err != nil {
		return head, err
	}
	return head, shelf.mark.write(head)
}
