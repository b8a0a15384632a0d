package client

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"qalsh/bus/hublink"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

// rollMark is what the owner remembers of the chain of decrees, so that it never signs two for one place.
type rollMark struct {
	Decrees int64       `json:"decrees"`
	Head    events.Hash `json:"head"`
	// Signed may have reached the hub, and has not been seen in the roll. Nothing else takes its place.
	Signed *fleet.Decree `json:"signed,omitempty"`
}

// rollKeeper is the verified roll, held under the owner's lock.
type rollKeeper struct {
	path string
	mark rollMark
	roll fleet.Roll
}

// errPlaceTaken ends the attempt at a decree whose place in the chain has been filled.
var errPlaceTaken = errors.New("another decree was made at the same time, in another home: run the command again")

// Roll returns the fleet's agents, verified from the first decree to the latest that this home knows of, or further.
func (o *Owner) Roll(ctx context.Context) (roll fleet.Roll, err error) {
	err = o.withRoll(ctx, func(_ *hublink.Link, k *rollKeeper) error {
		roll = k.roll
		return nil
	})
	return roll, err
}

func (o *Owner) withRoll(ctx context.Context, use func(*hublink.Link, *rollKeeper) error) error {
	folder, err := os.Open(o.dir)
	if err != nil {
		return err
	}
	defer folder.Close()
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	k := &rollKeeper{path: filepath.Join(o.dir, "roll-"+o.hub.Keys.Sign.Fingerprint()+".json")}
	if mark, err := identity.ReadJSON[rollMark](k.path, identity.OwnerWrites); err == nil {
		k.mark = *mark
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return o.fleet.line.call(ctx, func(hub *hublink.Link) error {
		if err := hub.Notices(ctx, 0, func(page []fleet.Notice) error { return k.apply(page, o.secret.SignKey()) }); err != nil {
			return err
		}
		if err := k.remember(); err != nil {
			return err
		}
		return use(hub, k)
	})
}

func (k *rollKeeper) apply(notices []fleet.Notice, owner identity.Key) error {
	for i := range notices {
		if err := k.roll.Apply(&notices[i], owner); err != nil {
			return explain(ErrUntrusted, "the hub's roll of agents cannot be trusted, so nothing is signed: notice %d: %s", k.roll.Notices+1, describe(err))
		}
		if k.roll.Decrees == k.mark.Decrees && k.roll.Head != k.mark.Head {
			return explain(ErrDiverged, "THE HUB'S ROLL OF AGENTS IS FORKED: its decree %d is not the one that this home has seen, so nothing is signed", k.mark.Decrees)
		}
	}
	return nil
}

// remember moves the mark to the end of the roll.
func (k *rollKeeper) remember() error {
	switch {
	case k.roll.Decrees < k.mark.Decrees:
		return explain(ErrDiverged, "THE HUB'S ROLL OF AGENTS WAS ROLLED BACK: it has %d decrees, and this home has seen %d, so nothing is signed. "+
			"Put the hub's latest store back", k.roll.Decrees, k.mark.Decrees)
	case k.roll.Decrees == k.mark.Decrees:
		return nil
	}
	k.mark = rollMark{Decrees: k.roll.Decrees, Head: k.roll.Head}
	return identity.WriteJSON(k.path, &k.mark)
}

// decree publishes the next decree about an agent, as complete fills it in. One that
// an earlier command signed goes first, since the hub may hold it.
func (o *Owner) decree(ctx context.Context, name string, complete func(fleet.Agent, *fleet.Decree) error) error {
	if err := identity.CheckName(identity.Agent, name); err != nil {
		return err
	}
	return o.withRoll(ctx, func(hub *hublink.Link, k *rollKeeper) error {
		if earlier := k.mark.Signed; earlier != nil {
			if err := k.publish(ctx, hub); err != nil && !errors.Is(err, errPlaceTaken) {
				return fmt.Errorf("an earlier decree about %s has to be published first: %w", earlier.Agent, err)
			}
		}
		agent, _ := k.roll.Named(name)
		decree := k.roll.Next(name, events.Now())
		if err := complete(agent, &decree); err != nil {
			return err
		}
		k.mark.Signed = &decree
		if err := identity.WriteJSON(k.path, &k.mark); err != nil {
			return err
		}
		err := k.publish(ctx, hub)
		if err != nil && k.mark.Signed != nil {
			err = fmt.Errorf("%w; the decree is signed and may take effect, at the latest with the owner's next one", err)
		}
		return err
	})
}

func (k *rollKeeper) publish(ctx context.Context, hub *hublink.Link) error {
	signed := *k.mark.Signed
	err := hub.Decree(ctx, &k.roll, signed.Agent, func(next *fleet.Decree) error {
		if next.Seq != signed.Seq {
			return errPlaceTaken
		}
		*next = signed
		return nil
	})
	if err == nil && k.roll.Decrees < signed.Seq {
		err = explain(ErrUntrusted, "the hub took the decree, and leaves it out of its roll")
	}
	return errors.Join(err, k.remember())
}
