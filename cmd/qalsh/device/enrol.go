package device

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"qalsh/bus"
	"qalsh/bus/hublink"
	"qalsh/bus/relay"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

// pending is the role of a key that the hub may have enrolled, and whose device does not exist yet.
const pending identity.Role = "pending-device"

// Enrol is Init for a device in the token's fleet. With no name it takes the
// token's, or else this machine's, and with no labels the token's. The device
// appears only once the hub has taken it. The same call can be made again, after
// a lost answer or a success. Nothing of the token's secret is kept. A new token
// for the name of a device that is here gives it new labels, or undoes its removal.
func Enrol(ctx context.Context, home identity.Home, name string, options InitOptions, token *fleet.Token, labels []string) (*fleet.Card, error) {
	if token.Delegation == nil || token.Delegation.Body.Role != identity.Device {
		return nil, errors.New("this token does not enrol a device: ask the fleet's owner for one from `qalsh hub invite --device NAME`")
	}
	p := place{home, cmp.Or(name, token.Delegation.Body.Name, machineName())}
	if err := errors.Join(identity.CheckName(identity.Device, p.name), fleet.CheckLabels(labels)); err != nil {
		return nil, err
	}
	if p.name == Local {
		return nil, fmt.Errorf("%s is the name of the device that every home makes for itself: choose another", Local)
	}
	if home.Has(identity.Device, p.name) {
		return p.enrolAgain(ctx, options, token, labels)
	}
	placePolicy, err := p.preparePolicy(options)
	if err != nil {
		return nil, err
	}
	self, membership, err := p.introduce(ctx, token, labels)
	if err != nil {
		return nil, err
	}
	if err := p.settleIn(self, membership, placePolicy); err != nil {
		return nil, fmt.Errorf("the hub has enrolled %s, but it cannot be saved; mend that and run the same command again: %w", p.name, err)
	}
	return membership.Card, p.dropPending()
}

func machineName() string {
	host, _ := os.Hostname() // an empty name is refused
	name, _, _ := strings.Cut(host, ".")
	return name
}

// enrolAgain is Enrol for a device that exists. If this enrolment is the one that made it, nothing changes.
func (p place) enrolAgain(ctx context.Context, options InitOptions, token *fleet.Token, labels []string) (*fleet.Card, error) {
	membership, err := fleet.LoadMembership(p.home, identity.Device, p.name)
	if err == nil && membership.Card != nil {
		sameToken := membership.Card.Delegation.Body.Token == token.Delegation.Body.Token
		if sameToken && (len(labels) == 0 || slices.Equal(slices.Sorted(slices.Values(labels)), membership.Card.Enrolment.Body.Labels)) {
			return membership.Card, p.dropPending()
		}
		if !sameToken && membership.Answers(token) {
			if len(labels) == 0 && len(token.Delegation.Body.Labels) == 0 {
				labels = membership.Card.Enrolment.Body.Labels
			}
			return p.renewCard(ctx, options, token, labels)
		}
	}
	return nil, fmt.Errorf("device %s is already in %s, and not by this token with these labels; choose another name", p.name, p.home)
}

// renewCard enrols the device's present keys. It holds the store meanwhile, since
// a daemon would go on honouring the grants that its former labels had.
func (p place) renewCard(ctx context.Context, options InitOptions, token *fleet.Token, labels []string) (*fleet.Card, error) {
	if options != (InitOptions{}) {
		return nil, fmt.Errorf("device %s is already in %s, and keeps its keys, log and policy when it enrols again: leave out the policy's flags", p.name, p.home)
	}
	self, err := p.home.Load(identity.Device, p.name)
	if err != nil {
		return nil, err
	}
	d, err := p.lock(self, "", "", slog.New(slog.DiscardHandler))
	if errors.Is(err, bus.ErrLocked) {
		err = fmt.Errorf("%s is running, and cannot enrol again meanwhile: stop it first with `qalsh device-stop %[1]s`", p.name)
	}
	if err != nil {
		return nil, err
	}
	defer d.close()
	membership, err := hublink.Enrol(ctx, token, identity.Device, self, p.name, labels)
	if errors.Is(err, hublink.ErrUnanswered) {
		err = fmt.Errorf("%w; run the same command again", err)
	}
	if err != nil {
		return nil, err
	}
	return membership.Card, membership.Save(p.home, identity.Device, p.name)
}

// introduce stores the key before the hub can learn of it, so that a second attempt has the same one.
func (p place) introduce(ctx context.Context, token *fleet.Token, labels []string) (*identity.Secret, *fleet.Membership, error) {
	obtain, first := p.home.Load, !p.home.Has(pending, p.name)
	if first {
		obtain = p.home.Create
	}
	self, err := obtain(pending, p.name)
	if err != nil {
		return nil, nil, err
	}
	membership, err := hublink.Enrol(ctx, token, identity.Device, self, p.name, labels)
	switch {
	case errors.Is(err, hublink.ErrUnanswered) || errors.Is(err, relay.ErrUnreachable):
		err = fmt.Errorf("%w. The device does not exist yet; run the same command again", err)
	case err != nil && first:
		err = errors.Join(err, p.dropPending())
	}
	return self, membership, err
}

func (p place) dropPending() error {
	err := os.RemoveAll(p.home.Dir(pending, p.name))
	_ = os.Remove(p.home.Dir(pending, "")) // it stays if others are pending
	return err
}

// settleIn writes the key last, since a device exists once it has one.
func (p place) settleIn(self *identity.Secret, membership *fleet.Membership, placePolicy func() error) error {
	if err := os.MkdirAll(p.path(""), 0o700); err != nil {
		return err
	}
	if err := errors.Join(membership.Save(p.home, identity.Device, p.name), p.saveSettings(settings{})); err != nil {
		return err
	}
	if err := placePolicy(); err != nil {
		return err
	}
	_, err := p.home.AdoptDevice(p.name, self, p.isDirect())
	return err
}
