package client

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"qalsh/bus/hublink"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

// Enrolled is what Enrol did.
type Enrolled struct {
	Agent   string `json:"agent"`
	KnownAs string `json:"known_as"`
	Hub     string `json:"hub"` // these three are fingerprints
	Owner   string `json:"owner"`
	ID      string `json:"id"`
	Rotated bool   `json:"rotated"`
	// Unpaired are the devices that paired with the old keys by an invite, and need a new one.
	Unpaired []string `json:"unpaired,omitempty"`
}

// Enrol makes an agent a member of a token's fleet. If it is one already, it gets
// new keys and keeps all else. With replace it gets new keys in any case, and may
// change its fleet or its name there. After any error, the same call can be made
// again. A Client that is open has to be opened again.
func Enrol(ctx context.Context, home identity.Home, agent string, token *fleet.Token, replace bool) (*Enrolled, error) {
	home, err := orDefaultHome(home)
	if err != nil {
		return nil, err
	}
	if err := CheckAgentToken(token); err != nil {
		return nil, err
	}
	self, err := home.Load(identity.Agent, agent)
	if err != nil {
		return nil, err
	}
	membership, err := fleet.LoadMembership(home, identity.Agent, agent)
	if err != nil && !errors.Is(err, fleet.ErrNoFleet) {
		return nil, err
	}
	terms := &token.Delegation.Body
	if membership == nil || membership.Card == nil || membership.Card.Delegation.Body.Token != terms.Token {
		if membership, err = enrol(ctx, home, agent, self, membership, token, replace); err != nil {
			return nil, err
		}
	}
	keys := membership.Card.Enrolment.Body.Keys
	done := &Enrolled{
		Agent: agent, KnownAs: terms.Name, Hub: token.Hub.Keys.Sign.Fingerprint(), Owner: token.Hub.Owner.Sign.Fingerprint(),
		ID: keys.Sign.Fingerprint(), Rotated: keys != self.Public(),
	}
	if !done.Rotated {
		return done, nil
	}
	if done.Unpaired, err = reviewPins(home, agent, &membership.Hub); err != nil {
		return nil, err
	}
	return done, home.Succeed(identity.Agent, agent, terms.Token.Sign)
}

// CheckAgentToken refuses a fleet's token that is not for an agent.
func CheckAgentToken(token *fleet.Token) error {
	switch {
	case token.Delegation == nil:
		return errors.New("this token is for the fleet's owner: give it to `qalsh hub owner`")
	case token.Delegation.Body.Role != identity.Agent:
		return errors.New("this token enrols a device: give it to `qalsh init-device NAME --hub`")
	}
	return nil
}

// enrol stores the membership before any new key takes over, so that a repeat needs no hub to finish.
func enrol(ctx context.Context, home identity.Home, agent string, self *identity.Secret, earlier *fleet.Membership, token *fleet.Token, replace bool) (*fleet.Membership, error) {
	terms := &token.Delegation.Body
	var former []identity.Key
	if earlier != nil {
		if !replace && !earlier.Answers(token) {
			return nil, fmt.Errorf("agent %s is %s in fleet %s, and this token is for %s in fleet %s: accept it as another agent, or with --replace to leave the first",
				agent, earlier.Name(), earlier.Hub.Keys.Sign.Fingerprint(), terms.Name, token.Hub.Keys.Sign.Fingerprint())
		}
		former = earlier.Former
	}
	if earlier != nil || replace {
		if !slices.Contains(former, self.SignKey()) {
			former = append(former, self.SignKey())
		}
		var err error
		if self, err = home.Successor(identity.Agent, agent, terms.Token.Sign); err != nil {
			return nil, err
		}
	}
	membership, err := hublink.Enrol(ctx, token, identity.Agent, self, "", nil)
	if errors.Is(err, hublink.ErrUnanswered) {
		return nil, fmt.Errorf("%w; accept the same token again", err)
	}
	if err != nil {
		return nil, err
	}
	membership.Former = former
	return membership, membership.Save(home, identity.Agent, agent)
}

// reviewPins drops the pins that another fleet's owner vouched for, and names those that came from invites.
func reviewPins(home identity.Home, agent string, hub *fleet.Hub) (invited []string, err error) {
	pins, err := home.Pins(agent)
	for _, pin := range pins {
		if pin.Vouched == 0 {
			invited = append(invited, pin.Device)
		} else if pin.Via == nil || pin.Via.Hub != hub.Keys {
			err = errors.Join(err, home.RemovePin(agent, pin.Device))
		}
	}
	return invited, err
}
