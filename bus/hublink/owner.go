package hublink

import (
	"context"
	"errors"

	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

// maxRaces is how often a decree is signed anew because another got in first.
const maxRaces = 8

// Invite makes a token that the hub knows of, and that says where the hub is
// served now. An agent's token enrols nobody until a decree names its signing
// key: Decree, with Token set to the token's Delegation.Body.Token.Sign.
func (l *Link) Invite(ctx context.Context, hub fleet.Hub, terms fleet.Terms) (*fleet.Token, error) {
	token := fleet.NewToken(hub, l.config.Self, terms, events.Now())
	if err := token.Delegation.Body.Check(); err != nil {
		return nil, err
	}
	served, err := ask(ctx, l.call, fleet.Call{Delegate: token.Delegation}, func(r *fleet.Reply) *identity.Relay { return r.Relay })
	if err != nil {
		return nil, err
	}
	token.Hub.Relay = *served
	return token, nil
}

// CatchUp verifies and applies the notices that the owner's roll lacks. The zero Roll lacks them all.
func (l *Link) CatchUp(ctx context.Context, roll *fleet.Roll) error {
	return l.Notices(ctx, roll.Notices, func(notices []fleet.Notice) error {
		for i := range notices {
			if err := roll.Apply(&notices[i], l.config.Self.SignKey()); err != nil {
				return err
			}
		}
		return nil
	})
}

// Decree brings roll up to date, has complete fill in the next decree about an
// agent, signs it and has the hub publish it. If another decree gets in first,
// it starts again. When it returns nil, roll holds the decree.
func (l *Link) Decree(ctx context.Context, roll *fleet.Roll, agent string, complete func(*fleet.Decree) error) (err error) {
	for range maxRaces {
		if err := l.CatchUp(ctx, roll); err != nil {
			return err
		}
		decree := roll.Next(agent, events.Now())
		if err := complete(&decree); err != nil {
			return err
		}
		if _, err = l.call(ctx, fleet.Call{Decree: new(events.Sign(l.config.Self, decree))}); err == nil {
			return l.CatchUp(ctx, roll)
		}
		if fault, ok := errors.AsType[*events.Fault](err); !ok || fault.Kind != events.FaultDiverged {
			break
		}
	}
	return err
}

// Remove takes a device out of the fleet. Its archive and its earnings stay.
func (l *Link) Remove(ctx context.Context, device string) error {
	_, err := l.call(ctx, fleet.Call{Remove: device})
	return err
}

// Topup records money that came in for an agent of the fleet.
func (l *Link) Topup(ctx context.Context, transfer events.Transfer) (*events.Passbook, error) {
	return ask(ctx, l.call, fleet.Call{Topup: &fleet.Transfer{Transfer: transfer, Order: identity.RandomKey()}}, passbook)
}

// Payout records money that left an agent's wallet or, if the transfer names no agent, a device's earnings.
func (l *Link) Payout(ctx context.Context, device string, transfer events.Transfer) (*events.Passbook, error) {
	return ask(ctx, l.call, fleet.Call{Payout: &fleet.Transfer{Transfer: transfer, Device: device, Order: identity.RandomKey()}}, passbook)
}
