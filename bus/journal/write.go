package journal

import (
	"fmt"

	"qalsh/events"
)

// write is the one writer. It runs until the journal fails, or is closed and has nothing queued.
func (j *Journal) write() {
	for {
		batch, size := j.nextBatch()
		if batch == nil {
			return
		}
		commit, err := j.store(j.head, batch, size) // only this goroutine sets head
		if err == nil {
			err = j.apply(commit)
		}
		if err != nil {
			j.fail(err)
		}
		finish(batch, err)
		if err != nil {
			return
		}
		clear(batch) // the queue's array outlives it
		j.rollIfFull()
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

func finish(batch []queued, err error) {
	for i := range batch {
		if ticket := batch[i].ticket; ticket != nil {
			ticket.finish(err)
		}
	}
}

// fail breaks the journal, and tells those whose records will now never be written.
func (j *Journal) fail(err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	stranded := j.queue
	j.err, j.queue = err, nil
	close(j.failed)
	finish(stranded, err)
}

// store writes a commit's frames, straight after a position.
func (j *Journal) store(after events.Position, batch []queued, size int) (*events.Commit, error) {
	j.shelf.writing.Lock()
	defer j.shelf.writing.Unlock()
	payload, leaves, records := pack(batch, size)
	commit := &events.Commit{First: after.Seq + 1, Last: after, Records: records}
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
		if err := j.shelf.put(frame.Seq, stored, j.setDoubt); err != nil {
			return nil, err
		}
		j.recent.add(frame.Seq, stored)
	}
	return commit, nil
}

func (j *Journal) apply(commit *events.Commit) error {
	last := commit.Last
	if err := j.shelf.mark.write(last); err != nil {
		return err
	}
	if err := j.config.Apply(commit); err != nil {
		return fmt.Errorf("cannot apply frame %d: %w", last.Seq, err)
	}
	j.setHead(last)
	return nil
}

func (j *Journal) setDoubt(err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.doubt = err
}
