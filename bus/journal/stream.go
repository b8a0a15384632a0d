package journal

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"qalsh/bus"
)

const (
	// streamNumber is in the stream's name, so that a log can go on in another stream.
	streamNumber = 1
	ackTimeout   = 2 * time.Second
	readTimeout  = 30 * time.Second
)

var errTaken = errors.New("the stream does not end at the frame before it")

// stream is the JetStream stream under a journal.
type stream struct {
	jetstream.Stream
	api     jetstream.JetStream
	subject string
	inbox   string
	acks    chan *nats.Msg

	// Tests replace these to lose a write or its answer.
	publish  func(*nats.Msg) error
	patience time.Duration
}

func openStream(ctx context.Context, server *bus.Server, log string) (*stream, error) {
	conn, err := server.JoinStore()
	if err != nil {
		return nil, err
	}
	s := &stream{
		subject: fmt.Sprintf("journal.%s.%d", log, streamNumber), inbox: conn.NewInbox() + ".",
		acks: make(chan *nats.Msg, 2*maxAttempts), publish: conn.PublishMsg, patience: ackTimeout,
	}
	if err := s.open(ctx, conn, fmt.Sprintf("%s-%d", log, streamNumber)); err != nil {
		conn.Close()
		return nil, err
	}
	return s, nil
}

func (s *stream) open(ctx context.Context, conn *nats.Conn, name string) (err error) {
	if _, err = conn.ChanSubscribe(s.inbox+"*", s.acks); err != nil {
		return err
	}
	if s.api, err = jetstream.New(conn, jetstream.WithDefaultTimeout(readTimeout)); err != nil {
		return err
	}
	if s.Stream, err = s.api.Stream(ctx, name); !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	// No limit of age, count or size is set, so nothing is ever evicted.
	s.Stream, err = s.api.CreateStream(ctx, jetstream.StreamConfig{
		Name: name, Subjects: []string{s.subject}, Storage: jetstream.FileStorage,
		Discard: jetstream.DiscardNew, DenyDelete: true, DenyPurge: true,
	})
	return err
}

// put sends a frame once and waits for the answer, which may be to an earlier
// try at the same frame.
func (s *stream) put(seq uint64, frame []byte) error {
	reply := s.inbox + strconv.FormatUint(seq, 10)
	header := nats.Header{jetstream.ExpectedLastSeqHeader: {strconv.FormatUint(seq-1, 10)}}
	if err := s.publish(&nats.Msg{Subject: s.subject, Reply: reply, Header: header, Data: frame}); err != nil {
		return err
	}
	timeout := time.NewTimer(s.patience)
	defer timeout.Stop()
	for {
		select {
		case ack := <-s.acks:
			if ack.Subject == reply {
				return readAck(ack.Data, seq)
			}
		case <-timeout.C:
			return nats.ErrTimeout
		}
	}
}

func readAck(data []byte, seq uint64) error {
	var ack struct {
		Seq   uint64              `json:"seq"`
		Error *jetstream.APIError `json:"error"`
	}
	switch {
	case json.Unmarshal(data, &ack) != nil:
		return jetstream.ErrNoStreamResponse
	case ack.Error == nil && ack.Seq == seq:
		return nil
	case ack.Error == nil, ack.Error.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequence,
		ack.Error.ErrorCode == jetstream.JSErrCodeStreamWrongLastSequenceConstant:
		return errTaken
	}
	return ack.Error
}

func (s *stream) close() { s.api.Conn().Close() }
