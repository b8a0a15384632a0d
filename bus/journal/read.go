package journal

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"qalsh/events"
)

func damaged(seq uint64, cause error) error {
	return fmt.Errorf("%w at frame %d: %w", ErrDamaged, seq, cause)
}

// opened is a frame that has passed every check that needs no other frame.
type opened struct {
	*events.Frame
	at    events.Position
	piece []byte
}

// openFrame checks the frame that the stream gave for seq.
func (j *Journal) openFrame(seq uint64, stored []byte) (opened, error) {
	frame, at, err := events.OpenFrame(stored, j.config.Name, j.config.Writer.SignKey())
	if err != nil {
		return opened{}, damaged(seq, err)
	}
	piece, err := j.config.Sealer.Open(frame.Sealed, frame.Prev[:])
	if err != nil {
		return opened{}, damaged(seq, errors.New("the log key does not open it"))
	}
	return opened{frame, at, piece}, nil
}

// get reads one frame that the log is known to have reached.
func (j *Journal) get(ctx context.Context, seq uint64) (opened, error) {
	message, err := j.stream.GetMsg(ctx, seq)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return opened{}, damaged(seq, errors.New("it was written, and the store no longer has it"))
	}
	if err != nil {
		return opened{}, fmt.Errorf("cannot read frame %d: %w", seq, err)
	}
	return j.openFrame(seq, message.Data)
}

// checkHolds checks that the log passes through a position.
func (j *Journal) checkHolds(ctx context.Context, at events.Position) error {
	if at == (events.Position{}) {
		return nil
	}
	frame, err := j.get(ctx, at.Seq)
	if err == nil && frame.at != at {
		return damaged(at.Seq, errors.New("it differs from the frame that was there before"))
	}
	return err
}

// assembler checks a run of frames against each other, and joins them into commits.
type assembler struct {
	at      events.Position
	parts   int64 // of the commit that is not complete yet
	payload []byte
}

// add returns the commit that the frame completes, or nil.
func (a *assembler) add(frame opened) (*events.Commit, error) {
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
	records, err := unpack(a.payload, frame.Leaves)
	if err != nil {
		return nil, damaged(seq, err)
	}
	a.parts, a.payload = 0, nil
	return &events.Commit{First: seq - uint64(frame.Part), Last: frame.at, Records: records}, nil
}

// Read returns the commit whose first frame is first. Apply may call it.
func (j *Journal) Read(ctx context.Context, first uint64) (*events.Commit, error) {
	var commits assembler
	for seq := first; ; seq++ {
		frame, err := j.get(ctx, seq)
		if err != nil {
			return nil, err
		}
		if frame.Part != int64(seq-first) {
			return nil, fmt.Errorf("no whole commit starts at frame %d", first)
		}
		if seq == first {
			commits.at = events.Position{Seq: first - 1, Hash: frame.Prev}
		}
		if commit, err := commits.add(frame); commit != nil || err != nil {
			return commit, err
		}
	}
}
