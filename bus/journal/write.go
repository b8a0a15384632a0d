package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"qalsh/events"
)

// maxAttempts is how often a frame is sent before the journal gives up.
const maxAttempts = 15

// write is the one writer. It runs until the journal fails, or is closed and has nothing queued.
func (j *Journal) write() {
	defer close(j.stopped)
	for {
		batch, size := j.nextBatch()
		if batch == nil {
			return
		}
		err := j.commit(batch, size)
		if err != nil {
			batch = append(batch, j.fail(err)...)
		}
		for i := range batch {
			if ticket := batch[i].ticket; ticket != nil {
				ticket.finish(err)
			}
		}
		if err != nil {
			return
		}
		clear(batch) // the queue's array outlives it
	}
}

func (j *Journal) nextBatch() (batch []queued, size int) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for len(j.queue) == 0 {
		if j.closing {
			return nil, 0
		}
		j.mu.Unlock()
		<-j.wake
		j.mu.Lock()
	}
	count, size := fitting(j.queue)
	batch, j.queue = j.queue[:count:count], j.queue[count:]
	j.backlog -= size
	return batch, size
}

// fail breaks the journal, and returns what will now never be written.
func (j *Journal) fail(err error) []queued {
	j.mu.Lock()
	defer j.mu.Unlock()
	stranded := j.queue
	j.err, j.queue = err, nil
	close(j.failed)
	return stranded
}

func (j *Journal) commit(batch []queued, size int) error {
	payload, leaves, records := pack(batch, size)
	commit := &events.Commit{First: j.head.Seq + 1, Last: j.head, Records: records} // only this goroutine sets head
	for part := int64(0); len(payload) > 0; part++ {
		piece := payload[:min(len(payload), events.MaxFramePayload)]
		payload = payload[len(piece):]
		frame := events.Frame{
			Version: events.FrameVersion, Log: j.config.Name, Seq: commit.Last.Seq + 1, Prev: commit.Last.Hash,
			Part: part, More: len(payload) > 0, Sealed: j.config.Sealer.Seal(piece, commit.Last.Hash[:]),
		}
		if !frame.More {
			frame.Leaves = leaves
		}
		var stored []byte
		stored, commit.Last = frame.Sign(j.config.Writer)
		if err := j.store(frame.Seq, stored); err != nil {
			return err
		}
	}
	last := commit.Last
	if err := j.mark.write(last); err != nil {
		return err
	}
	if err := j.config.Apply(commit); err != nil {
		return fmt.Errorf("cannot apply frame %d: %w", last.Seq, err)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.head = last
	if j.moved != nil {
		close(j.moved)
		j.moved = nil
	}
	return nil
}

// store returns nil only once the frame is known to be synced at seq. Sending
// it again is safe, since the stream takes it only straight after seq-1.
func (j *Journal) store(seq uint64, frame []byte) error {
	for attempt := 1; ; attempt++ {
		sent := time.Now()
		err := j.stream.put(seq, frame)
		if errors.Is(err, errTaken) {
			err = j.readBack(seq, frame)
		}
		if err == nil && attempt > 1 {
			j.setDoubt(nil)
		}
		if err == nil || errors.Is(err, ErrFenced) {
			return err
		}
		err = fmt.Errorf("%w (frame %d: %w): check the log's disk", ErrInDoubt, seq, err)
		if attempt == maxAttempts {
			return err
		}
		j.setDoubt(err)
		time.Sleep(j.stream.patience - time.Since(sent))
	}
}

// readBack settles whose frame is at seq. Finding none proves nothing.
func (j *Journal) readBack(seq uint64, frame []byte) error {
	ctx, cancel := context.WithTimeout(context.Background(), readTimeout)
	defer cancel()
	found, err := j.stream.GetMsg(ctx, seq)
	if err == nil && !bytes.Equal(found.Data, frame) {
		return fmt.Errorf("%w, at frame %d", ErrFenced, seq)
	}
	return err
}

func (j *Journal) setDoubt(err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.doubt = err
}
