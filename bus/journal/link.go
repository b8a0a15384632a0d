package journal

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	ackTimeout = 2 * time.Second
	// maxAttempts is how often a frame is sent, at the least, before the journal gives up.
	maxAttempts = 15
)

var errTaken = errors.New("the stream does not end at the frame before it")

// link is a journal's connection to its store.
type link struct {
	pace
	api      jetstream.JetStream
	remote   bool
	replicas int
	inbox    string
	answers  *nats.Subscription
	acks     chan *nats.Msg
	// Tests replace this to lose a write or its answer.
	publish func(*nats.Msg) error
}

func openLink(store Store) (*link, error) {
	conn, err := store.JoinStore()
	if err != nil {
		return nil, err
	}
	l := &link{pace: localPace, inbox: conn.NewInbox() + ".", acks: make(chan *nats.Msg, 2*maxAttempts), publish: conn.PublishMsg}
	switch remote := store.(type) {
	case Remote:
		l.pace, l.remote, l.replicas = remotePace, true, remote.Replicas
	case *Remote:
		l.pace, l.remote, l.replicas = remotePace, true, remote.Replicas
	}
	if l.api, err = jetstream.New(conn); err != nil {
		return nil, err
	}
	if l.answers, err = conn.ChanSubscribe(l.inbox+"*", l.acks); err != nil {
		l.close()
		return nil, err
	}
	return l, nil
}

// store returns nil only once the frame is known to be synced at seq. Sending
// it again is safe, since the stream takes it only straight after seq-1. It
// tells doubt why a try failed, and nil once a later one has not.
func (l *link) store(to *stream, seq uint64, frame []byte, doubt func(error)) error {
	start := time.Now()
	for attempt, sent := 1, start; ; attempt, sent = attempt+1, time.Now() {
		err := l.put(to, seq, frame)
		if errors.Is(err, errTaken) {
			err = l.readBack(to, seq, frame)
		}
		settled := err == nil || errors.Is(err, ErrFenced)
		if settled && attempt > 1 {
			doubt(nil)
		}
		if settled {
			return err
		}
		advice := "check the log's disk"
		if l.remote {
			advice = "check that most of the cluster's nodes are up"
		}
		err = fmt.Errorf("%w (frame %d: %w): %s", ErrInDoubt, seq, err, advice)
		if errors.Is(err, nats.ErrConnectionClosed) || attempt >= maxAttempts && time.Since(start) >= l.election {
			return err
		}
		doubt(err)
		time.Sleep(min(l.pause, l.ack) - time.Since(sent))
	}
}

// put sends a frame once and waits for the answer, which may be to an earlier
// try at the same frame.
func (l *link) put(to *stream, seq uint64, frame []byte) error {
	reply := l.inbox + strconv.FormatUint(seq, 10)
	header := nats.Header{jetstream.ExpectedLastSeqHeader: {strconv.FormatUint(to.message(seq)-1, 10)}}
	if err := l.publish(&nats.Msg{Subject: to.subject, Reply: reply, Header: header, Data: frame}); err != nil {
		return err
	}
	timeout := time.NewTimer(l.ack)
	defer timeout.Stop()
	for {
		select {
		case ack := <-l.acks:
			if ack.Subject == reply {
				return readAck(ack.Data, to.message(seq))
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

// readBack asks the stream's leader whose frame is at seq. Finding none proves nothing.
func (l *link) readBack(from *stream, seq uint64, frame []byte) error {
	return l.once(context.Background(), func(ctx context.Context) error {
		found, err := from.GetMsg(ctx, from.message(seq))
		if err == nil && !bytes.Equal(found.Data, frame) {
			return fmt.Errorf("%w, at frame %d", ErrFenced, seq)
		}
		return err
	})
}

func (l *link) close() {
	if l.remote {
		_ = l.answers.Unsubscribe() // it fails only if there is nothing left to free
	} else {
		l.api.Conn().Close()
	}
}
