package journal

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sort"
	"sync"
)

// batches are runs of stored frames, in order. An empty one says that the next
// may be long in coming.
type batches = iter.Seq2[[][]byte, error]

// shelf holds a log's frames as they are stored: a chain of archive files, then
// of streams, of which only the last is written to. A remote log is one stream,
// since files would be on one node alone.
type shelf struct {
	keys keys
	dir  string
	link *link
	mark *mark // nil on a remote store

	// writing guards these. It is held through a commit, which therefore lies in one stream.
	writing   sync.Mutex
	live      *stream
	liveBytes int64
	last      uint64

	mu       sync.Mutex // never held during I/O
	archives []archive
	streams  []*stream
}

func openShelf(ctx context.Context, store Store, k keys) (_ *shelf, err error) {
	s := &shelf{keys: k, dir: store.StoreDir()}
	if s.link, err = openLink(store); err != nil {
		return nil, fmt.Errorf("cannot open the log %s: %w", k.log, err)
	}
	if err := s.open(ctx); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *shelf) open(ctx context.Context) (err error) {
	firsts := []uint64{1}
	if !s.link.remote {
		if firsts, err = s.survey(ctx); err != nil {
			return err
		}
	}
	for _, first := range firsts {
		next, err := s.link.openStream(ctx, s.keys.log, first)
		if err != nil {
			return fmt.Errorf("cannot open the log %s: %w", s.keys.log, err)
		}
		if first != firsts[len(firsts)-1] && s.overtaken(next) {
			err = next.drop(ctx)
		} else {
			err = s.chain(ctx, next)
		}
		if err != nil {
			return err
		}
	}
	state := s.live.CachedInfo().State
	if lost := state.LastSeq - state.Msgs; lost > 0 {
		return fmt.Errorf("%w: the store has lost %d of the %d frames in its stream %s", ErrDamaged, lost, state.LastSeq, s.live.name)
	}
	if n := len(s.archives); n > 0 && s.archives[n-1].last > s.last {
		return fmt.Errorf("%w: the store ends at frame %d, before its archive file %s does", ErrDamaged, s.last, s.archives[n-1].path)
	}
	return nil
}

// overtaken reports whether a stream was made after the writer had stopped waiting
// for it, and the one that the writer went on in has since been archived.
func (s *shelf) overtaken(late *stream) bool {
	return late.CachedInfo().State.LastSeq == 0 &&
		slices.ContainsFunc(s.archives, func(a archive) bool { return a.first < late.first && late.first <= a.last })
}

// survey finds a local log's parts, and returns the first frame of each stream that it has or needs.
func (s *shelf) survey(ctx context.Context) (firsts []uint64, err error) {
	if s.mark, err = openMark(s.dir, s.keys.log); err != nil {
		return nil, err
	}
	if s.archives, err = listArchives(s.dir, s.keys.log); err != nil {
		return nil, err
	}
	if firsts, err = s.link.listStreams(ctx, s.keys.log); err != nil || len(firsts) > 0 {
		return firsts, err
	}
	if n := len(s.archives); n > 0 {
		return []uint64{s.archives[n-1].last + 1}, nil
	}
	return []uint64{1}, nil
}

// chain makes a stream the live one. The caller holds writing, or is alone.
func (s *shelf) chain(ctx context.Context, next *stream) error {
	state := next.CachedInfo().State
	if s.live != nil && next.first <= s.last {
		if state.LastSeq > 0 {
			return damaged(next.first, fmt.Errorf("both %s and %s hold it", s.live.name, next.name))
		}
		return next.drop(ctx) // it was made after the writer had stopped waiting for it
	}
	if s.live != nil {
		s.live.end = next.first - 1
		if held := s.archivedAfter(s.live.first); held > 0 {
			s.live.end = min(s.live.end, held)
		}
	}
	s.live, s.liveBytes, s.last = next, int64(state.Bytes), next.first-1+state.LastSeq
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams = append(s.streams, next)
	return nil
}

// archivedAfter returns the frame before the first file that starts after a frame, or 0.
// There is one after a stream that could not be archived when later ones were.
func (s *shelf) archivedAfter(seq uint64) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := slices.IndexFunc(s.archives, func(a archive) bool { return a.first > seq }); i >= 0 {
		return s.archives[i].first - 1
	}
	return 0
}

// put appends a frame. The caller holds writing.
func (s *shelf) put(seq uint64, frame []byte, doubt func(error)) error {
	err := s.link.store(s.live, seq, frame, doubt)
	if err == nil {
		s.last, s.liveBytes = seq, s.liveBytes+int64(len(frame))
	}
	return err
}

// part is where a frame is, and how far that place goes.
type part struct {
	stream  *stream // if it is set, the caller must release it
	archive archive // otherwise; for a gap, the file that would fill it
	last    uint64
}

func (s *shelf) locate(seq uint64) part {
	s.mu.Lock()
	defer s.mu.Unlock()
	var before uint64
	i := sort.Search(len(s.archives), func(i int) bool { return s.archives[i].last >= seq })
	if i < len(s.archives) && s.archives[i].first <= seq {
		return part{archive: s.archives[i], last: s.archives[i].last}
	} else if i > 0 {
		before = s.archives[i-1].last
	}
	last := ^uint64(0)
	if i < len(s.archives) {
		last = s.archives[i].first - 1
	}
	for _, candidate := range slices.Backward(s.streams) {
		if candidate.first <= seq && candidate.first > before {
			candidate.readers.Add(1)
			return part{stream: candidate, last: last}
		}
		if candidate.first > seq {
			last = min(last, candidate.first-1)
		}
	}
	return part{archive: archiveAt(s.dir, s.keys.log, before+1, last), last: last}
}

func (s *shelf) get(ctx context.Context, seq uint64) (stored []byte, err error) {
	if seq == 0 {
		return nil, errNoFrameZero
	}
	at := s.locate(seq)
	if at.stream != nil {
		defer at.stream.readers.Done()
		return at.stream.get(ctx, seq)
	}
	for frames, err := range at.archive.scan(s.keys, seq, seq) {
		if err != nil {
			return nil, err
		}
		stored = frames[0]
	}
	return stored, nil
}

// scan reads the frames after one number, up to each limit that until gives, for as long as that moves on.
func (s *shelf) scan(ctx context.Context, after uint64, until func(reached uint64) (uint64, error)) batches {
	return func(yield func([][]byte, error) bool) {
		var source cursor
		defer source.close()
		give := func(stored [][]byte, err error) bool {
			if err == nil {
				err = ctx.Err()
			}
			if err != nil {
				yield(nil, err)
				return false
			}
			after += uint64(len(stored))
			return yield(stored, nil)
		}
		for yield(nil, nil) {
			last, err := until(after)
			if err != nil {
				yield(nil, err)
			}
			if err != nil || last <= after {
				return
			}
			for after < last {
				if !s.scanPart(ctx, &source, after+1, last, give) {
					return
				}
			}
		}
	}
}

// scanPart gives at least one batch. It holds a stream only while it reads, so
// a slow reader delays no archiving, and goes on in the file.
func (s *shelf) scanPart(ctx context.Context, source *cursor, from, to uint64, give func([][]byte, error) bool) bool {
	at := s.locate(from)
	to = min(to, at.last)
	if at.stream != source.stream {
		source.close()
		source.stream = at.stream
	}
	if at.stream != nil {
		stored, err := source.fetch(ctx, from, int(min(to-from+1, batchFrames)))
		at.stream.readers.Done()
		return give(stored, err)
	}
	for stored, err := range at.archive.scan(s.keys, from, to) {
		if !give(stored, err) {
			return false
		}
	}
	return true
}

func upTo(last uint64) func(uint64) (uint64, error) {
	return func(uint64) (uint64, error) { return last, nil }
}

func (s *shelf) close() {
	s.link.close()
	s.mark.close()
}
