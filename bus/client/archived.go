package client

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"qalsh/bus/hublink"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

// Archived is the hub's copy of the log of one set of a device's keys.
type Archived struct {
	Device  string
	Key     identity.Key
	Retired bool
	// Frames is how many the hub says that it has.
	Frames uint64
	// Witness is the name under which the hub has cosigned the log.
	Witness string

	owner   *Owner
	wrapped []byte
	problem error
}

// Archives lists the logs of the devices that a selector chooses, by name, those that
// are removed or replaced too. It is an error if a name in a list has none, or if the
// hub leaves out a device that this home has pinned.
func (o *Owner) Archives(ctx context.Context, devices fleet.Selector) ([]*Archived, error) {
	listings, err := o.fleet.listings(ctx, devices, true)
	if err != nil {
		return nil, err
	}
	archives := make([]*Archived, len(listings))
	inParallel(len(listings), pinningAtOnce, func(i int) { archives[i] = o.archived(&listings[i], devices) })
	archives = slices.DeleteFunc(archives, func(a *Archived) bool { return a == nil })
	keys, names := map[identity.Key]bool{}, map[string]bool{}
	for _, a := range archives {
		keys[a.Key], names[a.Device] = true, true
	}
	pins, err := os.ReadDir(o.fleet.pinDir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, file := range pins {
		if filepath.Ext(file.Name()) != ".json" {
			continue
		}
		pin, err := identity.ReadJSON[identity.Pin](filepath.Join(o.fleet.pinDir, file.Name()), identity.OwnerWrites)
		if err != nil {
			return nil, err
		}
		// A device's labels may have changed since it was pinned, so only its name counts.
		if o.fleet.serves(pin) && devices.Matches(pin.Device, nil) && !keys[pin.Keys.Sign] {
			return nil, explain(ErrUntrusted, "the hub leaves out the log of %s (id %s), which it has listed before", pin.Device, pin.Keys.Sign.Fingerprint())
		}
	}
	for name := range strings.SplitSeq(string(devices), ",") {
		if !strings.HasPrefix(string(devices), "@") && !names[name] {
			return nil, o.fleet.lacks(name)
		}
	}
	return archives, nil
}

// archived returns nil for a device that the selector does not choose.
func (o *Owner) archived(listing *fleet.Listing, devices fleet.Selector) *Archived {
	enrolment := &listing.Card.Enrolment.Body
	a := &Archived{Device: enrolment.Name, Key: enrolment.Keys.Sign, Retired: listing.Retired, Frames: listing.Archive.Seq, owner: o, wrapped: listing.LogKey}
	a.Witness = fleet.WitnessName(o.hub.Keys)
	if _, a.problem = o.fleet.judge(&listing.Card, nil); a.problem != nil {
		return a
	}
	if !listing.Retired {
		a.problem = o.fleet.believe(listing).problem
	}
	if !devices.Matches(enrolment.Name, enrolment.Labels) {
		return nil
	}
	return a
}

// Decoder checks a log's frames from the first and gives each commit to each, as journal.Decode does.
type Decoder func(frames iter.Seq2[[]byte, error], name string, writer identity.Key, sealer identity.Sealer, each func(*events.Commit) error) error

// Commits fetches the frames, and has them opened and checked here. The log must
// pass through the furthest frame that this home has read of it before.
func (a *Archived) Commits(ctx context.Context, decode Decoder, each func(*events.Commit) error) error {
	if a.problem != nil {
		return a.problem
	}
	sealer, err := fleet.UnwrapLogKey(a.owner.secret, a.Key, a.wrapped)
	if err != nil {
		return explain(ErrUntrusted, "the archive of %s cannot be read: %w", a.Device, err)
	}
	path := filepath.Join(a.owner.dir, "archives", a.Key.Fingerprint()+".json")
	read, err := identity.ReadJSON[events.Position](path, identity.OwnerWrites)
	if errors.Is(err, fs.ErrNotExist) {
		read, err = &events.Position{}, os.MkdirAll(filepath.Dir(path), 0o700)
	}
	if err != nil {
		return err
	}
	var last events.Position
	passed := read.Seq == 0
	err = a.owner.fleet.line.call(ctx, func(hub *hublink.Link) error {
		return decode(hub.ReadArchive(ctx, a.Key, 0), fleet.DeviceLog, a.Key, sealer, func(commit *events.Commit) error {
			last, passed = commit.Last, passed || commit.Last == *read
			return each(commit)
		})
	})
	switch {
	case err != nil:
		return err
	case !passed:
		return explain(ErrDiverged, "THE HUB'S ARCHIVE OF %s WAS ROLLED BACK OR FORKED: it lacks frame %d, which this home has read before", a.Device, read.Seq)
	case last == *read:
		return nil
	}
	return identity.WriteJSON(path, &last)
}

// Scrubbed makes a reply that was drawn from an archived log as safe to show as one from a device.
func Scrubbed(reply *events.Reply) *events.Reply {
	scrub(reply)
	return reply
}
