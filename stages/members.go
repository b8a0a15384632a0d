package stages

import (
	"cmp"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/text"
)

// maxInvites bounds the unused invites.
const maxInvites = 1000

// Invite records an invite and returns it. The log keeps only a public key of its secret.
func (p *Pipeline) Invite(by string, order events.InviteOrder) (*identity.Invite, error) {
	if err := identity.CheckName(identity.Agent, order.Agent); err != nil {
		return nil, fault(events.FaultInvalid, "%v", err)
	}
	if order.Credit < 0 || order.Credit > events.MaxCents {
		return nil, fault(events.FaultInvalid, "the credit must be from 0 to %d cents", int64(events.MaxCents))
	}
	if order.TTL < 0 || order.TTL > events.MillisOf(events.MaxTimeLimit) {
		return nil, fault(events.FaultInvalid, "an invite can last at most %.0f days", events.MaxTimeLimit.Hours()/24)
	}
	p.ordersMu.Lock()
	defer p.ordersMu.Unlock()
	now := events.Now()
	if invites := p.State.Members().Invites; len(invites) >= maxInvites && invites[0].Expires > now {
		return nil, fault(events.FaultInvalid, "%d invites are unused; withdraw some with `qalsh revoke`", len(invites))
	}
	seed, expires := identity.RandomKey(), now.Add(cmp.Or(order.TTL.Duration(), identity.DefaultInviteTTL))
	err := p.record(events.Event{Kind: events.Invited, Member: &events.Member{
		Name: order.Agent, Operator: order.Operator, Invite: identity.FromSeed(seed).LoginKey(), Expires: expires, Credit: order.Credit, By: by,
	}})
	return &identity.Invite{
		Device: p.Name, Keys: p.Self.Public(), Address: order.Address,
		Agent: order.Agent, Operator: order.Operator, Expires: expires.Std().Unix(), Seed: seed,
	}, err
}

// Pair uses up an invite, and pins the keys that came with it.
func (p *Pipeline) Pair(pair *events.Pair) (events.Member, error) {
	p.ordersMu.Lock()
	defer p.ordersMu.Unlock()
	members := p.State.Members()
	member, ok := members.Invite(identity.FromSeed(pair.Seed).LoginKey(), events.Now())
	if !ok {
		return member, fault(events.FaultInvalid, "the invite has been used, has expired or was withdrawn; ask the operator for a new one")
	}
	if err := p.checkNewcomer(member.Name, pair.Keys); err != nil {
		return member, err
	}
	if err := p.Journal.Ready(); err != nil {
		return member, cannotRecord(events.FaultDown, err)
	}
	member.Keys, member.Expires = pair.Keys, 0
	paired := []events.Event{{Kind: events.Paired, Member: &member}}
	p.books.Lock()
	if member.Credit > 0 {
		entry, err := p.ledger.Topup(events.Now(), events.Transfer{Agent: member.Name, Cents: member.Credit})
		if err != nil {
			p.books.Unlock()
			return member, fault(events.FaultInvalid, "the invite's credit cannot be added: %v", err)
		}
		paired = append(paired, events.Event{Kind: events.Booked, Entry: entry})
	}
	wait := p.queue(paired...)
	p.books.Unlock()
	return member, wait()
}

func (p *Pipeline) checkNewcomer(name string, keys identity.Public) error {
	members, own := p.State.Members(), p.Self.Public()
	if current, ok := members.Named(name); ok && current.Keys != keys {
		return fault(events.FaultInvalid,
			"%s already knows an agent %s with other keys; its operator must run `qalsh revoke %s %s`, then invite it again", p.Name, name, p.Name, name)
	}
	if current, ok := members.ByLogin(keys.Login); ok && current.Name != name {
		return fault(events.FaultInvalid,
			"this agent is already paired with %s as %s; accept the invite as another agent (`qalsh init-agent %s`, then --as %s)", p.Name, current.Name, name, name)
	}
	_, claimed := members.Claimed(keys)
	_, invited := members.Invite(keys.Login, events.Now())
	if claimed || invited || keys.Sign == own.Sign || keys.Login == own.Login {
		return fault(events.FaultInvalid, "some of these keys belong to another identity; make a new agent with `qalsh init-agent`")
	}
	return p.checkAgainstRoll(name, keys)
}

// Revoke withdraws an agent's pin and invites, and stops its requests. It
// returns the login keys that are no longer admitted, once those requests have ended.
func (p *Pipeline) Revoke(by, name string) ([]identity.Key, error) {
	p.ordersMu.Lock()
	defer p.ordersMu.Unlock()
	if _, paired := p.State.Members().Named(name); !paired && p.PaysAtHub(name) {
		return nil, fault(events.FaultInvalid,
			"%s is an agent of the fleet: its owner can run `qalsh revoke --all %[1]s`, or you can leave it out of allowed_callers in the policy of %s", name, p.Name)
	}
	if err := p.checkKnown(name); err != nil {
		return nil, err
	}
	members := p.State.Members()
	member, active := members.Named(name)
	var logins []identity.Key
	if active {
		logins = append(logins, member.Keys.Login)
	}
	for _, invite := range members.Invites {
		if invite.Name == name {
			logins = append(logins, invite.Invite)
		}
	}
	// A revocation may use the disk's reserve: it must work when nothing else does.
	if err := p.queue(events.Event{Kind: events.Revoked, Member: &events.Member{Name: name, Keys: member.Keys, By: by}})(); err != nil {
		return nil, err
	}
	for _, r := range p.haltAll(haltRevoked, func(r *request) bool { return active && r.caller.Keys == member.Keys }) {
		<-r.done
	}
	p.Chats.Forget(member.Keys.Sign)
	return logins, nil
}

// checkKnown catches a mistyped name before money or a revocation goes astray.
func (p *Pipeline) checkKnown(name string) error {
	if p.State.Members().Knows(name) {
		return nil
	}
	return fault(events.FaultNotFound, "%s has no agent named %s; invite one with `qalsh invite %s --agent NAME`", p.Name, text.Quote(name), p.Name)
}

// Menu is what a caller may do now.
func (p *Pipeline) Menu(caller events.Member) *events.Menu {
	var menu events.Menu
	version := p.currentPolicy()
	if refusal := p.standingOf(&request{caller: caller, version: version}); refusal != nil {
		menu.Closed = remark(refusal.Message)
	} else {
		menu = version.Policy.Menu(caller.Name)
	}
	menu.Device, menu.Agent, menu.Operator = p.Name, caller.Name, caller.Operator
	return &menu
}
