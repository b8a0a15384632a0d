package stages

import (
	"fmt"
	"slices"

	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/events/text"
)

var haltRetired = &halt{events.CodeRevoked, "the fleet's owner has revoked this agent, or replaced its key"}

// Caller finds whose a login key is: an agent that the device has paired with, or else one of its fleet's.
func (p *Pipeline) Caller(login identity.Key) (events.Member, bool) {
	members := p.State.Members()
	member, paired := members.ByLogin(login)
	if p.Fleet == nil {
		return member, paired
	}
	roll := p.State.Roll()
	if !paired {
		agent, enrolled := roll.ByLogin(login)
		// The device's own revocation of a key outranks a grant.
		revoked := slices.ContainsFunc(members.Revoked, func(former events.Member) bool { return former.Keys == agent.Keys })
		return events.Member{Name: agent.Name, Keys: agent.Keys, Enrolled: true}, enrolled && !revoked
	}
	// Pairing does not prove a signing key, and enrolment does.
	agent, enrolled := roll.BySign(member.Keys.Sign)
	member.Enrolled = enrolled
	return member, (!enrolled || agent.Keys == member.Keys) && !slices.Contains(roll.Retired, member.Keys.Sign)
}

// callerOf finds who made a logged request. It has no keys if it has been revoked since.
func (p *Pipeline) callerOf(name string, sign identity.Key) events.Member {
	member, _ := p.State.Members().Named(name)
	agent, _ := p.State.Roll().Named(name)
	for _, keys := range []identity.Public{member.Keys, agent.Keys} {
		if caller, ok := p.Caller(keys.Login); ok && caller.Keys.Sign == sign && caller.Name == name {
			return caller
		}
	}
	return events.Member{Name: name}
}

// keysOf returns the signing keys that a caller's requests are logged under, newest first.
func (p *Pipeline) keysOf(caller events.Member) []identity.Key {
	keys := []identity.Key{caller.Keys.Sign}
	if caller.Enrolled {
		agent, _ := p.State.Roll().BySign(caller.Keys.Sign)
		keys = append(keys, agent.Former...)
		slices.Reverse(keys[1:])
	}
	return keys
}

// RefOf finds which request a caller means by an id. One from before its keys were
// rotated is still its own, and so is not run or charged again.
func (p *Pipeline) RefOf(caller events.Member, id string) (events.Ref, error) {
	for _, key := range p.keysOf(caller)[1:] {
		ref := events.Ref{Caller: key, ID: id}
		if known, err := p.knows(ref); known || err != nil {
			return ref, err
		}
	}
	return events.Ref{Caller: caller.Keys.Sign, ID: id}, nil
}

// barred says why a caller may have nothing run now, whatever the policy, or returns nil.
func (p *Pipeline) barred(caller events.Member) *halt {
	current, known := p.Caller(caller.Keys.Login)
	known = known && current.Name == caller.Name && current.Keys == caller.Keys
	switch {
	case !known && caller.Enrolled && slices.Contains(p.State.Roll().Retired, caller.Keys.Sign):
		return haltRetired
	case !known:
		return haltRevoked
	case p.Fleet == nil:
		return nil
	}
	member, paired := p.State.Members().Named(caller.Name)
	agent, _ := p.State.Roll().Named(caller.Name)
	switch {
	case paired && !agent.Keys.Sign.IsZero() && agent.Keys != member.Keys:
		// The policy knows callers by name, so either would get what was meant for the other.
		return &halt{events.CodeNameClash, fmt.Sprintf("the name %s is both an agent of the fleet and another that %s has paired with, so neither is served; "+
			"the device's operator can run `qalsh revoke %[2]s %[1]s`, and invite that agent under another name", caller.Name, p.Name)}
	case !paired && !agent.Reaches(p.Name, p.Fleet.Labels, events.Now()):
		return &halt{events.CodeNoGrant, fmt.Sprintf(
			"agent %s has no grant for %s, or it has expired; the fleet's owner can give one with `qalsh grant %[1]s %[2]s`", caller.Name, p.Name)}
	}
	return nil
}

// haltBarred stops the requests of those whom a notice, or the clock, has barred.
func (p *Pipeline) haltBarred() {
	if p.Fleet == nil {
		return
	}
	for _, r := range p.liveWhere(everyRequest) {
		if cause := p.barred(r.caller); cause != nil {
			r.stop(cause)
		}
	}
}

// checkAgainstRoll keeps an agent that is pairing from taking a name or a key of the fleet's.
func (p *Pipeline) checkAgainstRoll(name string, keys identity.Public) error {
	if p.Fleet == nil {
		return nil
	}
	roll, owner := p.State.Roll(), p.Fleet.Hub.Owner
	if agent, _ := roll.Named(name); !agent.Keys.Sign.IsZero() && agent.Keys != keys {
		return fault(events.FaultInvalid, "%s is the name of another agent in the fleet of %s; its operator must invite this one under a new name", name, p.Name)
	}
	borrows := func(other identity.Public) bool { return other.Sign == keys.Sign || other.Login == keys.Login }
	if borrows(owner) || slices.Contains(roll.Retired, keys.Sign) ||
		slices.ContainsFunc(roll.Agents, func(agent fleet.Agent) bool { return agent.Keys != keys && borrows(agent.Keys) }) {
		return fault(events.FaultInvalid, "some of these keys are, or were, another's in the fleet; make a new agent with `qalsh init-agent`")
	}
	return nil
}

// PaysAtHub reports whether a name, on this device, means an agent of the fleet.
func (p *Pipeline) PaysAtHub(name string) bool {
	members := p.State.Members()
	if member, paired := members.Named(name); paired {
		caller, _ := p.Caller(member.Keys.Login)
		return caller.Enrolled
	}
	_, listed := p.State.Roll().Named(name)
	return listed && !slices.ContainsFunc(members.Invites, func(invite events.Member) bool { return invite.Name == name })
}

// applyNotices logs those that are the owner's word. One that is not changes
// nothing, and does not hold up the rest: the chain of decrees keeps their order.
func (u *uplink) applyNotices(notices []fleet.Notice) error {
	p, owner := u.p, u.p.Fleet.Hub.Owner.Sign
	roll := p.State.Roll()
	retired := len(roll.Retired)
	var (
		valid  []events.Event
		forged error
	)
	for i := range notices {
		before := roll
		if err := roll.Apply(&notices[i], owner); err != nil {
			forged = err
			u.skipped++
			continue
		}
		if decree := notices[i].Decree; decree != nil && before.Contradicts(&decree.Body) {
			p.Log.Error("the hub swapped or left out an agent's enrolment, and the keys that the owner names now hold: tell the fleet's owner",
				"agent", decree.Body.Agent, "id", decree.Body.Keys.Sign.Fingerprint())
		}
		valid = append(valid, events.Event{Kind: events.Noticed, Notice: &events.Notice{Owner: owner, Body: codec.Encode(&notices[i])}})
	}
	if forged != nil {
		p.Log.Error("the hub sent notices that are not the owner's word, and they are ignored: tell the fleet's owner",
			"count", len(notices)-len(valid), "error", text.Visible(forged.Error()))
	}
	if len(valid) == 0 {
		return nil
	}
	// Like a revocation, a notice may use the disk's reserve.
	if err := p.queue(valid...)(); err != nil {
		return err
	}
	p.haltBarred()
	for _, key := range roll.Retired[retired:] {
		p.Chats.Forget(key)
	}
	if len(roll.Retired) > retired && len(p.State.Members().Active) > 0 {
		p.WithdrawGuests()
	}
	return nil
}
