package hub

import (
	"bytes"
	"fmt"
	"slices"

	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/projections/registry"
)

// pageFrames, with fleet.MaxBatchBytes, is about where a page of the archive ends. It ends with a batch.
const pageFrames = 256

// run is a batch's frames, checked against their device's key and each other.
type run struct {
	stored [][]byte
	frames []*events.Frame
	at     []events.Position
	bytes  int
}

func openRun(device identity.Key, stored [][]byte) (*run, error) {
	r := &run{stored: stored}
	for _, frame := range stored {
		r.bytes += len(frame)
	}
	if len(stored) > fleet.MaxBatchFrames || r.bytes > fleet.MaxBatchBytes {
		return nil, invalid("a batch has at most %d frames, of %d bytes together", fleet.MaxBatchFrames, fleet.MaxBatchBytes)
	}
	for i := range stored {
		frame, at, err := events.OpenFrame(stored[i], fleet.DeviceLog, device)
		if err == nil && i > 0 {
			err = frame.Follows(r.at[i-1])
		}
		if err == nil && frame.Seq == 0 {
			err = frame.Follows(events.Position{})
		}
		if err != nil {
			return nil, invalid("the archive cannot take frame %d of the batch: %v", i+1, err)
		}
		r.frames, r.at = append(r.frames, frame), append(r.at, at)
	}
	return r, nil
}

// archive checks signatures first, so that even this device's next batch does not wait for them.
func (s *session) archive(device party, batch *fleet.Batch) (*fleet.Archived, error) {
	t, key := s.term, device.keys.Sign
	holds, err := checkSettlements(key, batch)
	if err != nil {
		return nil, err
	}
	frames, err := openRun(key, batch.Frames)
	if err != nil {
		return nil, err
	}
	var claimed events.Tree
	if batch.Checkpoint != "" {
		if claimed, err = receipt.OpenCheckpoint(batch.Checkpoint, key); err != nil {
			return nil, invalid("%v", err)
		}
	}
	archived, err := s.store(key, frames, batch, holds)
	switch {
	case err != nil || batch.Checkpoint == "":
	case claimed == archived.Tree:
		archived.Cosignature = receipt.Cosign(t.self, fleet.WitnessName(t.hub.Keys), batch.Checkpoint, events.Now())
	case claimed.Size == archived.Tree.Size:
		archived.Declined = "the checkpoint's root is not that of the archived leaves"
		t.log.Warn("a device signed a checkpoint that contradicts its log", "device", device.name, "checkpoint", batch.Checkpoint)
	default:
		archived.Declined = fmt.Sprintf("the checkpoint is of %d leaves, and the archive has %d", claimed.Size, archived.Tree.Size)
	}
	return archived, err
}

func (s *session) store(device identity.Key, frames *run, batch *fleet.Batch, holds []events.HoldKey) (*fleet.Archived, error) {
	t := s.term
	s.archiving.Lock()
	defer s.archiving.Unlock()
	if frames.bytes >= largeBytes {
		if err := t.turn(t.largeBatches); err != nil {
			return nil, err
		}
		defer func() { <-t.largeBatches }()
	}
	archive, _ := t.archiveOf(device)
	archived := &fleet.Archived{Gap: len(frames.at) > 0 && frames.at[0].Seq > archive.Last.Seq+1}
	var fact *fleet.Fact
	var err error
	if len(frames.at) > 0 && !archived.Gap {
		if fact, err = t.extend(device, archive, frames); err != nil {
			return nil, err
		}
	}
	if fact != nil || len(holds) == 0 { // claims alone may use the disk's reserve, as their runs have happened
		if err := t.ready(); err != nil {
			return nil, err
		}
	}
	if archived.Settlements, err = t.settle(fact, batch, holds); err != nil {
		return nil, err
	}
	archive, _ = t.archiveOf(device)
	archived.Archive, archived.Tree = archive.Last, archive.Tree
	return archived, nil
}

func (t *term) archiveOf(device identity.Key) (archive registry.Archive, known bool) {
	t.state.View(func(r *registry.Registry) {
		if d := r.Device(device); d != nil {
			archive, known = d.Archive, true
		}
	})
	return archive, known
}

// extend returns the fact that adds what is new in a run, or nil if nothing is.
// The frames are chained, so one that matches the archive vouches for all before it.
func (t *term) extend(device identity.Key, archive registry.Archive, r *run) (*fleet.Fact, error) {
	last := len(r.at) - 1
	forked := fault(events.FaultDiverged, "the archive, which ends at frame %d, has other frames from this device: its log was rolled back or replaced", archive.Last.Seq)
	switch end := r.at[last]; {
	case end == archive.Last:
		return nil, nil
	case end.Seq <= archive.Last.Seq:
		page, err := t.page(device, archive, end.Seq-1, 1)
		if err == nil && !bytes.Equal(page[0], r.stored[last]) {
			err = forked
		}
		return nil, err
	}
	first := archive.Last.Seq + 1 - r.at[0].Seq
	if r.frames[first].Follows(archive.Last) != nil {
		return nil, forked
	}
	stored := &fleet.Stored{Device: device, Frames: r.stored[first:], Last: r.at[last]}
	stored.Prev, stored.Skip = archive.Next()
	for _, frame := range r.frames[first:] {
		stored.Leaves = append(stored.Leaves, frame.Leaves...)
	}
	return &fleet.Fact{Stored: stored}, nil
}

func (t *term) read(call *fleet.ReadCall) (page *fleet.Page, err error) {
	archive, known := t.archiveOf(call.Device)
	if !known {
		return nil, fault(events.FaultNotFound, "the fleet has had no device with the id %s", call.Device.Fingerprint())
	}
	page = &fleet.Page{Archive: archive.Last}
	if call.After < archive.Last.Seq {
		page.Frames, err = t.page(call.Device, archive, call.After, pageFrames)
	}
	return page, err
}

// page returns some of the frames after one that is not the archive's last. It
// finds the batch where the page ends, and walks back from there.
func (t *term) page(device identity.Key, archive registry.Archive, after, about uint64) ([][]byte, error) {
	if err := t.turn(t.reads); err != nil {
		return nil, err
	}
	defer func() { <-t.reads }()
	first, err := t.seek(device, archive, func(m fleet.Mark) bool { return m.Seq > after })
	if err != nil {
		return nil, err
	}
	batch, end := first, min(after+about, archive.Last.Seq)
	if first.Last.Seq < end {
		batch, err = t.seek(device, archive, func(m fleet.Mark) bool { return m.Seq >= end || m.Bytes >= first.Prev.Bytes+fleet.MaxBatchBytes })
	}
	var batches [][][]byte
	for ; err == nil && batch.Last.Seq > first.Last.Seq; batch, err = t.batchAt(device, batch.Prev) {
		batches = append(batches, batch.Frames)
	}
	batches = append(batches, first.Frames[after-first.Prev.Seq:])
	slices.Reverse(batches)
	return slices.Concat(batches...), err
}

// seek returns the earliest batch that has reached some point. The last batch has.
func (t *term) seek(device identity.Key, archive registry.Archive, reached func(fleet.Mark) bool) (*fleet.Stored, error) {
	for at := archive.Marks[slices.IndexFunc(archive.Marks, reached)]; ; {
		batch, err := t.batchAt(device, at)
		switch {
		case err != nil:
			return nil, err
		case reached(batch.Skip):
			at = batch.Skip
		case reached(batch.Prev):
			at = batch.Prev
		default:
			return batch, nil
		}
	}
}

func (t *term) batchAt(device identity.Key, at fleet.Mark) (*fleet.Stored, error) {
	commit, err := t.journal.Read(t.ctx, at.Commit)
	if err != nil {
		return nil, err
	}
	for _, record := range commit.Records {
		// A commit may hold the batches of many devices, so the key is looked for before any is decoded.
		if len(record.Events) == 0 || !bytes.Contains(record.Events[0].Fact, device[:]) {
			continue
		}
		fact, err := codec.Decode[fleet.Fact](record.Events[0].Fact)
		if err != nil {
			return nil, err
		}
		if batch := fact.Stored; batch != nil && batch.Device == device && batch.Last.Seq == at.Seq {
			return batch, nil
		}
	}
	return nil, fmt.Errorf("frame %d of the hub's log lacks a batch of device %s", at.Commit, device.Fingerprint())
}
