package journal

import (
	"context"
	"errors"
	"fmt"

	"qalsh/events"
)

// position checks a stored frame, and says where it stands.
func (s *shelf) position(ctx context.Context, seq uint64) (events.Position, error) {
	if seq == 0 {
		return events.Position{}, nil
	}
	stored, err := s.get(ctx, seq)
	if err != nil {
		return events.Position{}, err
	}
	frame, err := s.keys.check(seq, stored)
	return frame.at, err
}

// checkHolds checks that the log passes through a position.
func (s *shelf) checkHolds(ctx context.Context, at events.Position) error {
	found, err := s.position(ctx, at.Seq)
	if err == nil && found != at {
		return damaged(at.Seq, errors.New("it differs from the frame that was there before"))
	}
	return err
}

// decode gives each the commits that follow those of an assembler.
func (s *shelf) decode(ctx context.Context, commits *assembler, until func(uint64) (uint64, error), each func(*events.Commit) error) error {
	s.mu.Lock()
	archived := s.streams[0].first - 1
	s.mu.Unlock()
	return s.keys.decode(s.scan(ctx, commits.at.Seq, until), archived, commits, each)
}

// Read returns the commit whose first frame is first. Apply may call it.
func (j *Journal) Read(ctx context.Context, first uint64) (*events.Commit, error) {
	var commits assembler
	for seq := first; ; seq++ {
		stored, err := j.shelf.get(ctx, seq)
		if err != nil {
			return nil, err
		}
		frame, err := j.keys.open(seq, stored)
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
