package fleet

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"qalsh/events"
	"qalsh/events/identity"
)

// Decree is one of the owner's decisions about an agent. Decrees form a chain,
// so the hub cannot drop or reorder one. It can hold back the latest, which is why grants expire.
type Decree struct {
	Seq   int64       `json:"seq"` // from 1
	Prev  events.Hash `json:"prev"`
	At    events.Time `json:"at"`
	Agent string      `json:"agent"`
	// Keys are the agent's as the owner saw them, or zero before it has enrolled. They outrank
	// any enrolment, so a hub that has a used token's secret gains nothing that is decreed later.
	Keys identity.Public `json:"keys"`

	// Exactly one of these is set.

	// Token is the signing key of the one token that may enrol the agent. It
	// retires the agent's present keys and keeps its grants, so it also rotates.
	Token  identity.Key `json:"token"`
	Grant  *Grant       `json:"grant"`
	Revoke bool         `json:"revoke"` // its keys, its token and its grants
}

// Label implements events.Statement.
func (Decree) Label() string { return "decree" }

// Grant lets an agent call some devices for a time. It replaces any with the same selector.
type Grant struct {
	Devices Selector    `json:"devices"`
	Until   events.Time `json:"until"`
}

// Notice is one item of what every device must learn, in order: a decree, or an agent's enrolment.
type Notice struct {
	Decree *events.Signed[Decree] `json:"decree"`
	Card   *Card                  `json:"card"`
}

// Agent is what the roll says of one name.
type Agent struct {
	Name   string          `json:"name"`
	Token  identity.Key    `json:"token"` // until it has been used
	Keys   identity.Public `json:"keys"`  // zero until it has enrolled
	Grants []Grant         `json:"grants"`
	// Former are the signing keys that it has rotated away, under which its older requests are logged.
	Former []identity.Key `json:"former"`
}

// Reaches reports whether the agent has keys, and a grant that covers a device now.
func (a *Agent) Reaches(device string, labels []string, now events.Time) bool {
	return !a.Keys.Sign.IsZero() && slices.ContainsFunc(a.Grants, func(g Grant) bool { return now <= g.Until && g.Devices.Matches(device, labels) })
}

// Roll is the fleet's agents, folded from notices. Apply never changes a slice
// in place, so a copy of the struct is a stable view.
type Roll struct {
	Notices int64       `json:"notices"` // how many have been applied
	Decrees int64       `json:"decrees"`
	Head    events.Hash `json:"head"`   // of the last decree
	Agents  []Agent     `json:"agents"` // sorted by name
	// Retired are the signing keys that were revoked or rotated away. None is enrolled again.
	Retired []identity.Key `json:"retired"`
}

// Next returns a decree that follows those in the roll, for the owner to complete and sign.
func (r Roll) Next(agent string, now events.Time) Decree {
	named, _ := r.Named(agent)
	return Decree{Seq: r.Decrees + 1, Prev: r.Head, At: now, Agent: agent, Keys: named.Keys}
}

// Contradicts reports whether the roll has an agent under other keys than a decree gives it,
// or none. Its enrolment was then swapped or left out, here or in what the owner was shown.
func (r Roll) Contradicts(decree *Decree) bool {
	agent, _ := r.Named(decree.Agent)
	return !decree.Keys.Sign.IsZero() && decree.Keys != agent.Keys
}

// Named finds an agent, enrolled or not.
func (r Roll) Named(name string) (Agent, bool) {
	if i, ok := r.place(name); ok {
		return r.Agents[i], true
	}
	return Agent{Name: name}, false
}

// ByLogin finds the enrolled agent that a login key belongs to.
func (r Roll) ByLogin(login identity.Key) (Agent, bool) {
	return r.enrolled(func(keys identity.Public) bool { return keys.Login == login })
}

// BySign finds the enrolled agent that a signing key belongs to.
func (r Roll) BySign(sign identity.Key) (Agent, bool) {
	return r.enrolled(func(keys identity.Public) bool { return keys.Sign == sign })
}

func (r Roll) enrolled(match func(identity.Public) bool) (Agent, bool) {
	for _, agent := range r.Agents {
		if !agent.Keys.Sign.IsZero() && match(agent.Keys) {
			return agent, true
		}
	}
	return Agent{}, false
}

func (r Roll) place(name string) (int, bool) {
	return slices.BinarySearchFunc(r.Agents, name, func(a Agent, name string) int { return strings.Compare(a.Name, name) })
}

// Apply checks the next notice against the owner's key, and folds it in. On an error nothing has changed.
func (r *Roll) Apply(notice *Notice, owner identity.Key) error {
	var agent Agent
	var err error
	switch {
	case notice.Decree != nil && notice.Card == nil:
		agent, err = r.decree(notice.Decree, owner)
	case notice.Card != nil && notice.Decree == nil:
		agent, err = r.enrol(notice.Card, owner)
	default:
		err = errors.New("a notice is one decree or one enrolment")
	}
	if err != nil {
		return err
	}
	r.Notices++
	r.Agents = slices.Clone(r.Agents)
	if i, ok := r.place(agent.Name); ok {
		r.Agents[i] = agent
	} else {
		r.Agents = slices.Insert(r.Agents, i, agent)
	}
	return nil
}

func (r *Roll) decree(signed *events.Signed[Decree], owner identity.Key) (Agent, error) {
	decree := &signed.Body
	agent, _ := r.Named(decree.Agent)
	switch {
	case !signed.SignedBy(owner):
		return agent, errors.New("the decree is not the fleet's owner's")
	case decree.Seq != r.Decrees+1 || decree.Prev != r.Head:
		return agent, fmt.Errorf("decree %d does not follow decree %d", decree.Seq, r.Decrees)
	}
	if r.Contradicts(decree) {
		if agent.Keys.Sign != decree.Keys.Sign {
			r.retire(agent.Keys)
		}
		agent.Keys, agent.Token = decree.Keys, identity.Key{}
	}
	if decree.Grant != nil {
		agent.Grants = append(slices.DeleteFunc(slices.Clone(agent.Grants), func(old Grant) bool {
			return old.Devices == decree.Grant.Devices || old.Until < decree.At
		}), *decree.Grant)
	} else {
		if r.retire(agent.Keys); !agent.Keys.Sign.IsZero() {
			agent.Former = append(slices.Clip(agent.Former), agent.Keys.Sign)
		}
		agent.Keys, agent.Token = identity.Public{}, decree.Token
		if decree.Revoke {
			agent = Agent{Name: agent.Name}
		}
	}
	r.Decrees, r.Head = decree.Seq, events.HashOf(decree)
	return agent, nil
}

func (r *Roll) retire(keys identity.Public) {
	if !keys.Sign.IsZero() {
		r.Retired = append(slices.Clip(r.Retired), keys.Sign)
	}
}

func (r *Roll) enrol(card *Card, owner identity.Key) (Agent, error) {
	enrolment := &card.Enrolment.Body
	agent, _ := r.Named(enrolment.Name)
	if err := card.Verify(owner, identity.Agent); err != nil {
		return agent, fmt.Errorf("the agent cannot be enrolled: %w", err)
	}
	if agent.Token != card.Delegation.Body.Token.Sign {
		return agent, errors.New("the token has been used or withdrawn; ask the fleet's owner for a new one")
	}
	keys := enrolment.Keys
	_, taken := r.enrolled(func(other identity.Public) bool { return other.Sign == keys.Sign || other.Login == keys.Login })
	if taken || slices.Contains(r.Retired, keys.Sign) {
		return agent, errors.New("these keys are, or were, an agent's in this fleet; enrol new ones")
	}
	agent.Keys, agent.Token = keys, identity.Key{}
	return agent, nil
}
