package journal

import (
	"errors"
	"fmt"
	"iter"
	"runtime"

	"qalsh/events"
	"qalsh/events/identity"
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
	return k.unseal(seq, frame)
}

// openVouched checks one signature for a run of frames that come from an archive.
// Each of theirs was checked when the file was made, and the file's seals have kept
// it since. The chain shows that the last one's covers all that the others say.
// On any failure it checks them one by one, to name the first that is bad.
func (k keys) openVouched(first uint64, run [][]byte) ([]opened, error) {
	frames := make([]opened, len(run))
	for i, stored := range run {
		frame, err := &frames[i], error(nil)
		if i < len(run)-1 {
			frame.Frame, frame.at, err = events.ParseFrame(stored, k.log)
		} else {
			frame.Frame, frame.at, err = events.OpenFrame(stored, k.log, k.writer)
		}
		if err != nil || i > 0 && frame.Follows(frames[i-1].at) != nil {
			return oneByOne(k.open)(first, run)
		}
	}
	for i := range frames {
		var err error
		if frames[i], err = k.unseal(first+uint64(i), frames[i]); err != nil {
			return frames[:i], err
		}
	}
	return frames, nil
}

func (k keys) unseal(seq uint64, frame opened) (_ opened, err error) {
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

// decode gives each the commits that the source's frames complete. Those up to archived come from archive files.
func (k keys) decode(source batches, archived uint64, commits *assembler, each func(*events.Commit) error) error {
	open := func(first uint64, run [][]byte) ([]opened, error) {
		if first+uint64(len(run)-1) <= archived {
			return k.openVouched(first, run)
		}
		return oneByOne(k.open)(first, run)
	}
	return inOrder(source, commits.at.Seq+1, runtime.GOMAXPROCS(0), open, func(frame opened) error {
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
	return keys{name, writer, sealer}.decode(singly(frames), 0, &assembler{}, each)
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
