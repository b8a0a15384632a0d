package channel

import (
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
)

// start runs the receiving side as two goroutines. One opens chunks and never
// waits for anything else, so credits and silence are seen whatever the other,
// which calls receive, is doing.
func (c *Conversation) start(in *ratchet, receive func([]byte)) {
	c.beat()
	go func() {
		cause := fmt.Errorf("%w: %w", ErrClosed, c.listen(in))
		c.cancel(cause)
		close(c.queue)
		time.AfterFunc(closeGrace, c.finish)
		c.end(cause, kindGoodbye)
	}()
	go func() {
		c.deliver(receive)
		c.finish()
	}()
}

// listen returns why nothing more will come.
func (c *Conversation) listen(in *ratchet) error {
	// Silence is counted in ticks, so that a pause of this process is not blamed on the peer.
	ticks := time.NewTicker(c.heartbeat)
	defer ticks.Stop()
	silent, greeted := 0, false
	for {
		var message *nats.Msg
		select {
		case message = <-c.inbox:
		case <-c.lost:
			if len(c.inbox) == 0 {
				return errLost
			}
			continue
		case <-ticks.C:
			c.pace.Store(c.pace.Load() / 2)
			if silent++; silent > SilentBeats {
				return fmt.Errorf("the other side has been silent for %v", SilentBeats*c.heartbeat)
			}
			continue
		case <-c.done.Done():
			return c.done.Err()
		}
		if len(message.Data) == 0 && c.reply != "" {
			return errGone
		}
		next, err := in.open(message.Data)
		if err == nil {
			err = c.take(next)
		}
		if err != nil {
			return err
		}
		if silent = 0; !greeted {
			greeted = true
			close(c.greeted)
		}
	}
}

func (c *Conversation) take(next chunk) error {
	switch next.kind {
	case kindData:
		if c.unread.Add(int64(next.cost())) > c.window {
			return errProtocol
		}
		c.queue <- next // within the window, so there is room
	case kindCredit:
		if c.inFlight.Add(-int64(next.count)) < 0 {
			return errProtocol
		}
		c.pace.Add(int64(next.count))
		if next.count > 0 && len(c.credited) == 0 {
			c.credited <- struct{}{}
		}
	case kindGoodbye:
		return errGoodbye
	case kindRefusal:
		return ErrNotAdmitted
	default:
		return errProtocol
	}
	return nil
}

// deliver joins chunks into messages, until the queue ends or one is out of place.
func (c *Conversation) deliver(receive func([]byte)) {
	var message []byte
	missing := 0
	for next := range c.queue {
		c.unread.Add(-int64(next.cost()))
		if c.owed.Add(int64(next.cost())) >= c.window/4 {
			c.credit()
		}
		switch {
		case missing > 0 && next.count == missing-len(next.data):
			message = append(message, next.data...)
		case missing > 0 || next.count > c.maxReceive-len(next.data):
			c.cancel(fmt.Errorf("%w: %w", ErrClosed, errProtocol))
			return
		case next.count > 0:
			message = append(make([]byte, 0, len(next.data)+next.count), next.data...)
		default:
			message = next.data
		}
		if c.done.Err() != nil {
			return
		}
		if missing = next.count; missing == 0 {
			receive(message)
			message = nil
		}
	}
}
