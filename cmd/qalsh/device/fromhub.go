package device

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"qalsh/bus/hublink"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

// RestoreFromHub is RestoreLog from the hub's archive. It needs only the device's
// key and its pin of the hub, and leaves a sound log that holds the whole archive alone.
func RestoreFromHub(ctx context.Context, home identity.Home, name string) (head events.Position, kept string, err error) {
	p := place{home, name}
	self, err := home.Load(identity.Device, name)
	if err != nil {
		return head, "", err
	}
	membership, err := fleet.LoadMembership(home, identity.Device, name)
	if errors.Is(err, fleet.ErrNoFleet) {
		err = fmt.Errorf("%w, so no hub has its log: restore it from a backup, with `qalsh restore FILE`", err)
	}
	if err != nil {
		return head, "", err
	}
	link, err := hublink.Dial(ctx, &membership.Hub, self)
	if err != nil {
		return head, "", err
	}
	defer link.Close()
	return RestoreLog(ctx, home, name, func(yield func([]byte, error) bool) {
		var (
			count uint64
			last  []byte
		)
		for frame, err := range link.ReadArchive(ctx, self.SignKey(), 0) {
			if !yield(frame, err) || err != nil {
				return
			}
			count, last = count+1, frame
		}
		if p.holdsSoundly(ctx, self, count, last) {
			yield(nil, fmt.Errorf("the log of %s is sound, and holds all that the hub has archived, so a restore could only lose something: serve it as it is", name))
		}
	})
}

// holdsSoundly reports whether the device's log replays, and has this frame under this number.
func (p place) holdsSoundly(ctx context.Context, self *identity.Secret, seq uint64, frame []byte) bool {
	if _, err := os.Lstat(p.path(storeDir)); err != nil {
		return false
	}
	d, err := p.lock(self, "", "", slog.New(slog.DiscardHandler))
	if err != nil {
		return false
	}
	defer d.close()
	if d.openLog(ctx) != nil || d.journal.Replay(ctx, events.Position{}, false, func(*events.Commit) error { return nil }) != nil {
		return false
	}
	if seq == 0 {
		return true
	}
	same := false
	_ = d.journal.Frames(ctx, seq-1, func(stored []byte) error {
		same = bytes.Equal(stored, frame)
		return errors.New("one is enough")
	})
	return same
}
