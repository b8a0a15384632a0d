package stages

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"time"

	"qalsh/bus/hublink"
	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/fleet"
	"qalsh/events/receipt"
	"qalsh/events/text"
)

const (
	// hubGrace is how long results wait for a hub whose services have just gone away.
	hubGrace = 2 * time.Second
	// errandEvery is how soon frames that no result waits for follow the last that one did.
	errandEvery = time.Second
)

var errEnough = errors.New("enough frames")

// Name implements anchors.Anchor.
func (u *uplink) Name() string { return fleet.WitnessName(u.p.Fleet.Hub.Keys) }

// Anchor implements anchors.Anchor. The hub needs no proof of growth, since it gets the leaves themselves.
func (u *uplink) Anchor(ctx context.Context, tree events.Tree, checkpoint string, _ func(int64) ([]events.Hash, error)) (events.Anchoring, error) {
	if err := u.awaitJoined(ctx); err != nil {
		return events.Anchoring{}, err
	}
	archived, err := u.ship(ctx, tree.Size, checkpoint)
	if err != nil {
		return events.Anchoring{}, err
	}
	if archived.Cosignature == "" {
		return events.Anchoring{}, fmt.Errorf("the hub did not cosign: %s", text.Visible(archived.Declined))
	}
	vkey := receipt.WitnessKey(u.Name(), u.p.Fleet.Hub.Keys.Sign)
	witness, err := receipt.ParseWitness(vkey)
	if err != nil {
		return events.Anchoring{}, err
	}
	cosignature, err := witness.Cosigned(checkpoint + archived.Cosignature)
	return events.Anchoring{Checkpoint: checkpoint + cosignature, Witness: vkey}, err
}

// ship brings the archive up to the given number of leaves and no further, so that
// the hub can cosign that tree, and settles their holds. That is one round trip
// unless the archive is behind. It returns nil if there was nothing to send.
func (u *uplink) ship(ctx context.Context, leaves int64, checkpoint string) (*fleet.Archived, error) {
	if err := take(ctx, u.shipping); err != nil {
		return nil, err
	}
	defer func() { <-u.shipping }()
	for {
		u.mu.Lock()
		from, had := u.archive.Seq, u.archived
		u.mu.Unlock()
		batch, last, err := u.nextBatch(ctx, from, had, max(leaves, had))
		if last {
			batch.Checkpoint = checkpoint
		}
		if err != nil || len(batch.Frames)+len(batch.Claims)+len(batch.Voids)+len(batch.Checkpoint) == 0 {
			return nil, err
		}
		archived, err := u.send(ctx, batch)
		switch {
		case err != nil:
			return nil, err
		case archived.Gap && archived.Archive.Seq < from: // the hub has lost some, so they go again
		case archived.Archive.Seq < from+uint64(len(batch.Frames)):
			return nil, errors.New("the hub did not keep the frames that it was sent")
		case last:
			return archived, nil
		}
	}
}

// nextBatch takes the frames after one that ends a tree of had leaves.
func (u *uplink) nextBatch(ctx context.Context, after uint64, had, leaves int64) (batch *fleet.Batch, last bool, err error) {
	batch, last = &fleet.Batch{}, true
	size := 0
	err = u.p.Journal.Frames(ctx, after, func(stored []byte) error {
		// The hub checks the signature, so only the count of leaves is read here.
		frame, err := codec.Decode[struct {
			Leaves []events.Hash `json:"leaves"`
		}](stored[:max(0, len(stored)-ed25519.SignatureSize)])
		if err != nil {
			return err
		}
		if had+int64(len(frame.Leaves)) > leaves {
			return errEnough
		}
		if size += len(stored); size > fleet.MaxBatchBytes || len(batch.Frames) == fleet.MaxBatchFrames {
			last = false
			return errEnough
		}
		batch.Frames, had = append(batch.Frames, stored), had+int64(len(frame.Leaves))
		return nil
	})
	if err != nil && !errors.Is(err, errEnough) {
		return batch, false, fmt.Errorf("the device cannot read its log: %w", err)
	}
	return batch, u.addDues(batch, had) && last, nil
}

// send gives up once the hub's services have been gone for hubGrace, though the link would go on trying.
func (u *uplink) send(ctx context.Context, batch *fleet.Batch) (*fleet.Archived, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watch := time.AfterFunc(hubGrace, func() {
		for u.until(ctx, func() bool { return !u.joined }) == nil {
			if u.awaitJoined(ctx) != nil {
				cancel(errNoHub)
				return
			}
		}
	})
	defer watch.Stop()
	archived, err := u.link.Archive(ctx, batch)
	switch {
	case errors.Is(err, hublink.ErrForked):
		u.fork(err)
		return nil, err
	case err != nil && errors.Is(context.Cause(ctx), errNoHub):
		return nil, errNoHub
	case err != nil:
		return nil, err
	}
	u.recordSettlements(batch, archived.Settlements)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.archive, u.archived, u.shipped = archived.Archive, archived.Tree.Size, time.Now()
	return archived, nil
}

// checkArchive fails unless the log holds the archive's last frame.
func (u *uplink) checkArchive(end events.Position) error {
	if end.Seq == 0 {
		return nil
	}
	var ours events.Position
	err := u.p.Journal.Frames(context.Background(), end.Seq-1, func(stored []byte) (err error) {
		if _, ours, err = events.OpenFrame(stored, fleet.DeviceLog, u.p.Self.SignKey()); err != nil {
			return err
		}
		return errEnough
	})
	switch {
	case err == nil:
		return fmt.Errorf("the hub has archived %d frames of its log, and it has only %d", end.Seq, u.p.State.Position().Seq)
	case !errors.Is(err, errEnough):
		return fmt.Errorf("it cannot read frame %d of its log: %w", end.Seq, err)
	case ours != end:
		return fmt.Errorf("frame %d of its log is not the one that the hub has archived", end.Seq)
	}
	return nil
}

// Archived returns how many of the log's leaves the hub has, if the device is joined to it and so knows that they agree.
func (p *Pipeline) Archived() (leaves int64, err error) {
	u := p.uplink
	if u == nil {
		return 0, errNoHub
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.forked != nil || !u.joined {
		return 0, errNoHub
	}
	return u.archived, nil
}

func (u *uplink) wake() {
	select {
	case u.errands <- struct{}{}:
	default:
	}
}

// runErrands sends what no result waits for: the list of guests, frames with no
// leaves, and claims from before a restart. It keeps out of a busy device's way.
func (u *uplink) runErrands(ctx context.Context) {
	defer close(u.errandsDone)
	for tick := time.Tick(errandEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-u.errands:
		case <-tick:
		}
		u.mu.Lock()
		stale, idle := u.joined && u.guestsStale, time.Since(u.shipped) >= errandEvery/2
		u.mu.Unlock()
		if stale {
			_ = u.sendGuests(ctx) // it stays stale, or has been logged
		}
		if idle {
			u.shipRest(ctx)
		}
	}
}

func (u *uplink) shipRest(ctx context.Context) {
	u.mu.Lock()
	behind := u.joined && u.forked == nil && (len(u.holds) > 0 || u.archive.Seq < u.p.State.Position().Seq)
	u.mu.Unlock()
	if behind {
		_, _ = u.ship(ctx, 0, "") // the next round tries again, and the next result reports a failure
	}
}
