package client

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"qalsh/bus/hublink"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

// pinningAtOnce lets the disk sync many new pins together.
const pinningAtOnce = 32

// directory finds a fleet's devices at its hub, and pins those that the owner vouches for.
type directory struct {
	line  *hubLine
	owner identity.Key
	// name is what the fleet knows this caller by.
	name     string
	operator bool
	pinDir   string
}

func newDirectory(hub *fleet.Hub, self *identity.Secret, name, pinDir string) *directory {
	return &directory{line: newHubLine(identity.Via{Relay: hub.Relay, Hub: hub.Keys}, self), owner: hub.Owner.Sign, name: name, pinDir: pinDir}
}

// listed is a device in the directory. If problem is set, the hub's card for it is not believed.
type listed struct {
	name    string
	labels  []string
	online  bool
	pin     *identity.Pin
	problem error
	// replaced says that this look-up has just pinned new keys in place of others.
	replaced bool
}

// list returns the devices that a selector chooses and that `wanted` admits, sorted by name.
func (d *directory) list(ctx context.Context, devices fleet.Selector, wanted func(name string) bool) ([]listed, error) {
	listings, err := d.listings(ctx, devices, false)
	if err != nil {
		return nil, err
	}
	listings = slices.DeleteFunc(listings, func(l fleet.Listing) bool { return !wanted(l.Card.Enrolment.Body.Name) })
	// A name that comes twice would get a fan-out's command twice.
	listings = slices.CompactFunc(listings, func(a, b fleet.Listing) bool { return a.Card.Enrolment.Body.Name == b.Card.Enrolment.Body.Name })
	found := make([]listed, len(listings))
	inParallel(len(found), pinningAtOnce, func(i int) {
		if ctx.Err() == nil {
			found[i] = d.believe(&listings[i])
		}
	})
	// The hub's choice is not the owner's word, so the selector is applied again.
	return slices.DeleteFunc(found, func(l listed) bool { return l.problem == nil && !devices.Matches(l.name, l.labels) }), ctx.Err()
}

func (d *directory) listings(ctx context.Context, devices fleet.Selector, retired bool) (listings []fleet.Listing, err error) {
	if err := devices.Check(); err != nil {
		return nil, err
	}
	err = d.line.call(ctx, func(hub *hublink.Link) error {
		listings, err = hub.Directory(ctx, devices, retired)
		return err
	})
	for i := range listings {
		if bad := identity.CheckName(identity.Device, listings[i].Card.Enrolment.Body.Name); bad != nil {
			return nil, explain(ErrUntrusted, "the hub's directory cannot be trusted: %s", describe(bad))
		}
	}
	return listings, err
}

// one looks a device up by name. It returns nil if the directory lacks it.
func (d *directory) one(ctx context.Context, device string) (*listed, error) {
	found, err := d.list(ctx, fleet.Selector(device), func(name string) bool { return name == device })
	if err != nil || len(found) == 0 {
		return nil, err
	}
	return &found[0], found[0].problem
}

func (d *directory) believe(listing *fleet.Listing) listed {
	enrolment := &listing.Card.Enrolment.Body
	found := listed{name: enrolment.Name, online: listing.Online}
	path := filepath.Join(d.pinDir, found.name+".json")
	earlier, err := identity.ReadJSON[identity.Pin](path, identity.OwnerWrites)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		found.problem = err
		return found
	}
	pin, err := d.judge(&listing.Card, earlier)
	if err == nil && pin != earlier {
		if err = os.MkdirAll(d.pinDir, 0o700); err == nil {
			err = identity.WriteJSON(path, pin)
		}
	}
	if found.problem = err; err != nil {
		return found
	}
	found.pin, found.labels, found.replaced = pin, pin.Labels, earlier != nil && earlier.Keys != pin.Keys
	if pin.Vouched == 0 { // it was paired by an invite, whose pin has no labels
		found.labels = enrolment.Labels
	}
	return found
}

// judge returns the pin that follows from a card: the earlier one, if the card changes nothing.
func (d *directory) judge(card *fleet.Card, earlier *identity.Pin) (*identity.Pin, error) {
	terms, enrolment := &card.Delegation.Body, &card.Enrolment.Body
	issued := int64(terms.Issued)
	sameKeys := earlier != nil && earlier.Keys == enrolment.Keys
	if sameKeys && earlier.Vouched != 0 && issued <= earlier.Vouched {
		return earlier, nil // so a hub cannot bring back old labels
	}
	if err := card.Verify(d.owner, identity.Device); err != nil {
		kind := ErrUntrusted
		if earlier != nil && !sameKeys {
			kind = ErrKeyChanged
		}
		return nil, explain(kind, "the hub offers a key for %s that the fleet's owner has not vouched for (%s): tell the owner", enrolment.Name, describe(err))
	}
	switch {
	case earlier == nil:
	case sameKeys && earlier.Vouched == 0:
		return earlier, nil
	case sameKeys:
	case earlier.Vouched == 0:
		return nil, explain(ErrKeyChanged, "%s was paired by an invite, with key %s, and the fleet's device of that name has key %s: "+
			"to use the fleet's, run `qalsh forget %[1]s`", enrolment.Name, earlier.Keys.Sign.Fingerprint(), enrolment.Keys.Sign.Fingerprint())
	case terms.Name != enrolment.Name || issued <= earlier.Vouched:
		return nil, explain(ErrKeyChanged, "the key of %s differs from its pin (%s): the hub offers %s, and no newer token from the fleet's owner names that device. "+
			"Tell the owner, who replaces a device with `qalsh hub invite --device %[1]s`", enrolment.Name, earlier.Keys.Sign.Fingerprint(), enrolment.Keys.Sign.Fingerprint())
	}
	return &identity.Pin{
		Device: enrolment.Name, Keys: enrolment.Keys, Address: identity.RelayAddress, Agent: d.name, Operator: d.operator,
		Via: &d.line.via, Labels: enrolment.Labels, Vouched: issued,
	}, nil
}

// serves reports whether a pinned device is one of this fleet's.
func (d *directory) serves(pin *identity.Pin) bool {
	return d != nil && pin.Via != nil && pin.Via.Hub == d.line.via.Hub
}

func (d *directory) lacks(device string) error {
	if d.operator {
		return explain(ErrNotFound, "the fleet has no device %s: `qalsh hosts` lists them", device)
	}
	return explain(identity.ErrNotPinned, "the fleet has no device %s that agent %s is granted: `qalsh hosts` lists those that it has, and the owner can run `qalsh grant %[2]s %[1]s`",
		device, d.name)
}

// inParallel calls do with each index below n, starting them in order, at most so many at once.
func inParallel(n, atOnce int, do func(i int)) {
	var (
		next    atomic.Int64
		working sync.WaitGroup
	)
	for range min(n, atOnce) {
		working.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				do(i)
			}
		})
	}
	working.Wait()
}
