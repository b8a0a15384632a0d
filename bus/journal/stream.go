package journal

import (
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
)

// stream is one JetStream stream of a log. It is named for its first frame,
// and a message's sequence number is its frame's.
type stream struct {
	jetstream.Stream
	link    *link
	name    string
	subject string
	first   uint64
}

// openStream creates the stream if it is new.
func (l *link) openStream(ctx context.Context, log string, first uint64) (*stream, error) {
	s := &stream{link: l, name: fmt.Sprintf("%s-%d", log, first), subject: fmt.Sprintf("journal.%s.%d", log, first), first: first}
	// No limit of age, count or size is set, so nothing is ever evicted.
	config := jetstream.StreamConfig{
		Name: s.name, Subjects: []string{s.subject}, Storage: jetstream.FileStorage, Replicas: l.replicas,
		Discard: jetstream.DiscardNew, DenyDelete: true, DenyPurge: true,
	}
	if first > 1 {
		config.FirstSeq = first
	}
	err := l.insist(ctx, func(ctx context.Context) (err error) {
		if s.Stream, err = l.api.Stream(ctx, s.name); errors.Is(err, jetstream.ErrStreamNotFound) {
			s.Stream, err = l.api.CreateStream(ctx, config)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if s.CachedInfo().Config.AllowDirect {
		return nil, fmt.Errorf("the stream %s lets a replica that is behind answer reads: turn its allow_direct off", s.name)
	}
	return s, nil
}

// last asks the stream's leader for its last frame's number.
func (s *stream) last(ctx context.Context) (seq uint64, err error) {
	err = s.link.once(ctx, func(ctx context.Context) error {
		now, err := s.link.api.Stream(ctx, s.name) // Info would write to what readers share
		if err == nil {
			seq = now.CachedInfo().State.LastSeq
		}
		return err
	})
	return seq, err
}

// get reads a frame that the stream is known to have reached.
func (s *stream) get(ctx context.Context, seq uint64) (stored []byte, err error) {
	err = s.link.insist(ctx, func(ctx context.Context) error {
		message, err := s.GetMsg(ctx, seq)
		if err == nil {
			stored = message.Data
		}
		return err
	})
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound):
		return nil, damaged(seq, errors.New("it was written, and the store no longer has it"))
	case err != nil:
		return nil, fmt.Errorf("cannot read frame %d: %w", seq, err)
	}
	return stored, nil
}
