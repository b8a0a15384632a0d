package journal

import (
	"context"
	"fmt"
	"iter"
)

// batches are runs of stored frames, in order. An empty one says that the next
// may be long in coming.
type batches = iter.Seq2[[][]byte, error]

// shelf holds a log's frames as they are stored, and knows nothing of keys.
type shelf struct {
	link *link
	mark *mark // nil on a remote store
	live *stream
}

// openShelf also returns the number of the last frame.
func openShelf(ctx context.Context, store Store, log string) (_ *shelf, last uint64, err error) {
	s := &shelf{}
	if s.link, err = openLink(store); err != nil {
		return nil, 0, fmt.Errorf("cannot open the log %s: %w", log, err)
	}
	if !s.link.remote {
		if s.mark, err = openMark(store.StoreDir(), log); err != nil {
			s.close()
			return nil, 0, err
		}
	}
	if s.live, err = s.link.openStream(ctx, log, 1); err != nil {
		s.close()
		return nil, 0, fmt.Errorf("cannot open the log %s: %w", log, err)
	}
	state := s.live.CachedInfo().State
	if state.Msgs != state.LastSeq {
		s.close()
		return nil, 0, fmt.Errorf("%w: the store has lost %d of its %d frames", ErrDamaged, state.LastSeq-state.Msgs, state.LastSeq)
	}
	return s, state.LastSeq, nil
}

func (s *shelf) put(seq uint64, frame []byte, doubt func(error)) error {
	return s.link.store(s.live, seq, frame, doubt)
}

func (s *shelf) get(ctx context.Context, seq uint64) ([]byte, error) { return s.live.get(ctx, seq) }

// scan reads the frames after one number, up to each limit that until gives, for as long as that moves on.
func (s *shelf) scan(ctx context.Context, after uint64, until func(reached uint64) (uint64, error)) batches {
	return func(yield func([][]byte, error) bool) {
		source := cursor{stream: s.live}
		defer source.close()
		for yield(nil, nil) {
			last, err := until(after)
			if err != nil {
				yield(nil, err)
			}
			if err != nil || last <= after {
				return
			}
			for after < last {
				stored, err := source.fetch(ctx, after+1, int(min(last-after, batchFrames)))
				if !yield(stored, err) || err != nil {
					return
				}
				after += uint64(len(stored))
			}
		}
	}
}

func upTo(last uint64) func(uint64) (uint64, error) {
	return func(uint64) (uint64, error) { return last, nil }
}

func (s *shelf) close() {
	s.link.close()
	s.mark.close()
}
