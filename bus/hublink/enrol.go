package hublink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

// Enrol makes self a member of the token's fleet, in the given role, and returns
// the pin for the caller to save. A name or labels that the token fixes may be
// left out. With the same keys and token it succeeds again, so keep self's key
// if the error is ErrUnanswered.
func Enrol(ctx context.Context, token *fleet.Token, role identity.Role, self *identity.Secret, name string, labels []string) (*fleet.Membership, error) {
	if token.Delegation == nil {
		return nil, errors.New("this token is for the fleet's owner, and enrols nobody: ask for one from `qalsh hub invite`")
	}
	terms := &token.Delegation.Body
	if name == "" {
		name = terms.Name
	}
	if len(labels) == 0 {
		labels = terms.Labels
	}
	secret := identity.FromSeed(token.Seed)
	newcomer := &fleet.Newcomer{Card: *fleet.NewCard(*token.Delegation, secret, self, name, labels, events.Now())}
	err := newcomer.Card.Verify(token.Hub.Owner.Sign, role)
	if err != nil {
		return nil, fmt.Errorf("%s %q cannot be enrolled: %w", role, name, err)
	}
	if role == identity.Device {
		if newcomer.LogKey, err = fleet.WrapLogKey(self, token.Hub.Owner); err != nil {
			return nil, err
		}
	}
	standing, err := standingAs(ctx, &token.Hub, secret, fleet.Call{Enrol: newcomer})
	if errors.Is(err, ErrNotAdmitted) { // the token's last use may have been an attempt whose answer was lost
		standing, err = standingAs(ctx, &token.Hub, self, fleet.Call{Standing: true})
	}
	if errors.Is(err, ErrNotAdmitted) || err == nil && standing.Card.Delegation.Body.Token != terms.Token {
		return nil, fmt.Errorf("the token has been used or withdrawn (it was good until %s): ask the fleet's owner for a new one",
			terms.Expires.Std().Format(time.RFC3339))
	}
	if err != nil {
		return nil, err
	}
	if enrolled := &standing.Card.Enrolment.Body; enrolled.Keys != self.Public() || enrolled.Name != name || standing.Card.Verify(token.Hub.Owner.Sign, role) != nil {
		return nil, fmt.Errorf("the hub knows these keys by another card, with the name %q", enrolled.Name)
	}
	return &fleet.Membership{Hub: token.Hub, Card: &standing.Card}, nil
}

func standingAs(ctx context.Context, hub *fleet.Hub, self *identity.Secret, call fleet.Call) (*fleet.Standing, error) {
	link, err := Dial(ctx, hub, self)
	if err != nil {
		return nil, err
	}
	defer link.Close()
	return ask(ctx, link.call, call, func(r *fleet.Reply) *fleet.Standing { return r.Standing })
}
