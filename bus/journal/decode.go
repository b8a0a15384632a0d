package journal

import (
	"errors"
	"fmt"
	"iter"
	"runtime"

	"qalsh/events"
	"qalsh/events/identity"
)

const (
	// One core checks a run of at most this many frames, or just over this many bytes of them.
	runFrames = 128
	runBytes  = 128 << 10
	// runsPerCore, for each core beyond the first, are worked on ahead. It bounds a replay's memory.
	runsPerCore = 6
)

var (
	errWrongKey    = errors.New("the log key does not open it")
	errNoFrameZero = errors.New("frames are numbered from 1")
)

func damaged(seq uint64, cause error) error {
	return fmt.Errorf("%w at frame %d: %w", ErrDamaged, seq, cause)
}

// keys are what it takes to read a log.
type keys struct {
	log    string
	writer identity.Key
	sealer identity.Sealer
}

// opened is a frame that has passed every check that needs no other frame.
type opened struct {
	*events.Frame
	at      events.Position
	piece   []byte
	records []events.Record // if the frame is a whole commit
}

func (f *opened) whole() bool { return f.Part == 0 && !f.More }

// check tests what needs no log key of the frame that was given for seq.
func (k keys) check(seq uint64, stored []byte) (opened, error) {
	frame, at, err := events.OpenFrame(stored, k.log, k.writer)
	if err != nil {
		return opened{}, damaged(seq, err)
	}
	return opened{Frame: frame, at: at}, nil
}

func (k keys) open(seq uint64, stored []byte) (opened, error) {
	frame, err := k.check(seq, stored)
	if err != nil {
		return frame, err
	}
	if frame.piece, err = k.sealer.Open(frame.Sealed, frame.Prev[:]); err != nil {
		return frame, damaged(seq, errWrongKey)
	}
	if frame.whole() {
		if frame.records, err = unpack(frame.piece, frame.Leaves); err != nil {
			return frame, damaged(seq, err)
		}
	}
	return frame, nil
}

// assembler checks a run of frames against each other, and joins them into commits.
type assembler struct {
	at      events.Position
	parts   int64 // of the commit that is not complete yet
	payload []byte
}

// add returns the commit that the frame completes, or nil.
func (a *assembler) add(frame opened) (_ *events.Commit, err error) {
	seq := a.at.Seq + 1
	if err := frame.Follows(a.at); err != nil {
		return nil, damaged(seq, err)
	}
	switch {
	case frame.Part == 0: // drops a commit that a crash cut short
		a.payload = frame.piece
	case frame.Part != a.parts:
		return nil, damaged(seq, fmt.Errorf("it is part %d of a commit of which %d came before it", frame.Part, a.parts))
	case len(a.payload)+len(frame.piece) > events.MaxCommitBytes:
		return nil, damaged(seq, fmt.Errorf("its commit has more than %d bytes", events.MaxCommitBytes))
	default:
		a.payload = append(a.payload, frame.piece...)
	}
	a.at, a.parts = frame.at, frame.Part+1
	if frame.More {
		return nil, nil
	}
	if !frame.whole() {
		if frame.records, err = unpack(a.payload, frame.Leaves); err != nil {
			return nil, damaged(seq, err)
		}
	}
	a.parts, a.payload = 0, nil
	return &events.Commit{First: seq - uint64(frame.Part), Last: frame.at, Records: frame.records}, nil
}

// decode gives each the commits that the source's frames complete.
func (k keys) decode(source batches, commits *assembler, each func(*events.Commit) error) error {
	return inOrder(source, commits.at.Seq+1, runtime.GOMAXPROCS(0), k.open, func(frame opened) error {
		commit, err := commits.add(frame)
		if commit == nil {
			return err
		}
		return each(commit)
	})
}

// Decode checks a log from its first frame, as Replay does, and gives each
// commit to each. It needs no store. The frames must not be reused as buffers.
func Decode(frames iter.Seq2[[]byte, error], name string, writer identity.Key, sealer identity.Sealer, each func(*events.Commit) error) error {
	return keys{name, writer, sealer}.decode(singly(frames), &assembler{}, each)
}

func singly(frames iter.Seq2[[]byte, error]) batches {
	return func(yield func([][]byte, error) bool) {
		for stored, err := range frames {
			if !yield([][]byte{stored}, err) {
				return
			}
		}
	}
}

// run is frames that one goroutine works on. It stops at the first error.
type run[T any] struct {
	results []T
	err     error
	done    chan struct{}
}

func startRun[T any](first uint64, frames [][]byte, work func(uint64, []byte) (T, error)) *run[T] {
	r := &run[T]{results: make([]T, 0, len(frames)), done: make(chan struct{})}
	go func() {
		defer close(r.done)
		for i, stored := range frames {
			var result T
			if result, r.err = work(first+uint64(i), stored); r.err != nil {
				return
			}
			r.results = append(r.results, result)
		}
	}()
	return r
}

// inOrder does work on some cores, and calls each on this goroutine, in order.
// The error is the first in the order of the log, whoever found it.
func inOrder[T any](source batches, first uint64, cores int, work func(uint64, []byte) (T, error), each func(T) error) error {
	var (
		runs     []*run[T]
		gathered [][]byte
		size     int
	)
	advance := func(keep int) error {
		if len(gathered) > 0 {
			runs = append(runs, startRun(first, gathered, work))
			first, gathered, size = first+uint64(len(gathered)), nil, 0
		}
		for ; len(runs) > keep; runs[0], runs = nil, runs[1:] {
			<-runs[0].done
			for _, result := range runs[0].results {
				if err := each(result); err != nil {
					return err
				}
			}
			if runs[0].err != nil {
				return runs[0].err
			}
		}
		return nil
	}
	for batch, failed := range source {
		if failed != nil || len(batch) == 0 {
			if err := advance(0); err != nil {
				return err
			}
		}
		if failed != nil {
			return failed
		}
		for _, stored := range batch {
			if gathered, size = append(gathered, stored), size+len(stored); len(gathered) < runFrames && size < runBytes {
				continue
			}
			if err := advance(runsPerCore * (cores - 1)); err != nil {
				return err
			}
		}
	}
	return advance(0)
}
