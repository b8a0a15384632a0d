package stages

import (
	"context"
	"errors"
	"slices"
	"time"

	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

// inviteLingers is how long the hub still admits a used invite's key, so that the answer reaches it.
const inviteLingers = 30 * time.Second

// AdmitGuests has the hub let the device's own invites and agents through to it. If
// the hub is away, it is told when it is back. used is the key of an invite that has just paired, or zero.
func (p *Pipeline) AdmitGuests(ctx context.Context, used identity.Key) error {
	u := p.uplink
	if u == nil {
		return nil
	}
	u.mu.Lock()
	if u.guestsStale = true; !used.IsZero() {
		u.leaving = append(u.leaving, fleet.Guest{Login: used, Expires: events.Now().Add(inviteLingers)})
	}
	u.mu.Unlock()
	if u.awaitJoined(ctx) != nil {
		return nil //nolint:nilerr // each join sends the list
	}
	return u.sendGuests(ctx)
}

// WithdrawGuests has the hub drop the keys that the device no longer admits. It does not wait.
func (p *Pipeline) WithdrawGuests() {
	if u := p.uplink; u != nil {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.guestsStale = true
		u.wake()
	}
}

// sendGuests returns an error only if the hub turns the list down.
func (u *uplink) sendGuests(ctx context.Context) error {
	if take(ctx, u.inviting) != nil {
		return nil //nolint:nilerr // the list is still stale
	}
	defer func() { <-u.inviting }()
	err := u.link.Guests(ctx, u.takeGuests())
	if refused, ok := errors.AsType[*events.Fault](err); ok && refused.Kind == events.FaultInvalid {
		u.p.Log.Error("the hub does not admit this device's guests", "error", err)
		return fault(events.FaultInvalid, "the hub does not admit this device's guests: %v", err)
	}
	if err != nil {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.guestsStale = true
	}
	return nil
}

func (u *uplink) takeGuests() []fleet.Guest {
	now := events.Now()
	u.mu.Lock()
	u.leaving = slices.DeleteFunc(u.leaving, func(guest fleet.Guest) bool { return guest.Expires < now })
	guests := slices.Clone(u.leaving)
	u.guestsStale = false
	u.mu.Unlock()

	members := u.p.State.Members()
	for _, member := range members.Active {
		if _, admitted := u.p.Caller(member.Keys.Login); admitted {
			guests = append(guests, fleet.Guest{Login: member.Keys.Login})
		}
	}
	for _, invite := range members.Invites {
		if invite.Expires >= now {
			guests = append(guests, fleet.Guest{Login: invite.Invite, Expires: invite.Expires})
		}
	}
	return guests
}
