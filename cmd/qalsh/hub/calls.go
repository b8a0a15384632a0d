package hub

import (
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/projections/registry"
)

// The roles that a caller can have besides those of a home.
const (
	stranger    identity.Role = ""
	tokenHolder identity.Role = "token"
)

// party is who makes a call.
type party struct {
	role identity.Role
	name string
	keys identity.Public
	card *fleet.Card
}

// identify is asked at each call, so a key that is retired loses the very next one.
func (t *term) identify(exchange identity.Key) (who party) {
	switch exchange {
	case t.hub.Owner.Exchange:
		return party{role: identity.Owner}
	case t.hub.Keys.Exchange:
		return party{role: fleet.Node}
	}
	t.state.View(func(r *registry.Registry) {
		if member, ok := r.Member(exchange); ok && !member.Retired && member.Keys.Exchange == exchange {
			who = party{member.Role, member.Name, member.Keys, member.Card}
		} else if token := r.Token(exchange); token != nil && token.Terms.Token.Exchange == exchange {
			who = party{role: tokenHolder, keys: token.Terms.Token}
		}
	})
	return who
}

// answer is the whole of who may ask what.
func (s *session) answer(call *fleet.Call, reply *fleet.Reply) (err error) {
	t := s.term
	who := t.identify(s.key)
	device, agent, owner := who.role == identity.Device, who.role == identity.Agent, who.role == identity.Owner
	switch {
	case who.role == stranger:
		s.conversation.Close() // so the caller dials again, and is refused
	case call.Hold != nil && device:
		reply.Entry, reply.Refusal, err = t.hold(who, call.Hold)
	case call.Archive != nil && device:
		reply.Archived, err = s.archive(who, call.Archive)
	case call.Join != nil && device:
		reply.Joined, err = s.join(who, call.Join)
	case call.Guests != nil && device:
		err = s.host(who, call.Guests.List)
	case call.Enrol != nil && who.role == tokenHolder:
		reply.Standing, err = t.enrol(who, call.Enrol)
	case call.Standing && (device || agent):
		reply.Standing = t.standing(who)
	case call.Notices != nil && (device || owner):
		reply.Notices = t.notices(call.Notices.After)
	case call.Directory != nil && (agent || owner):
		reply.Listings, err = t.directory(who, call.Directory)
	case call.Wallet != nil && (device || agent || owner):
		reply.Passbook, err = t.wallet(who, call.Wallet)
	case call.Read != nil && (owner || device && call.Read.Device == who.keys.Sign):
		reply.Page, err = t.read(call.Read)
	case call.Status && (owner || who.role == fleet.Node):
		reply.Status = t.status()
	case call.Report != nil && who.role == fleet.Node:
		reply.Applied, err = t.hear(*call.Report)
	case owner:
		err = t.obey(call, reply)
	default:
		err = invalid("the hub takes no such call from this %s", who.role)
	}
	return err
}

// obey carries out the owner's orders, one at a time.
func (t *term) obey(call *fleet.Call, reply *fleet.Reply) (err error) {
	t.orders.Lock()
	defer t.orders.Unlock()
	switch {
	case call.Delegate != nil:
		reply.Relay, err = new(t.relay()), t.delegate(call.Delegate)
	case call.Decree != nil:
		err = t.decree(call.Decree)
	case call.Remove != "":
		err = t.remove(call.Remove)
	case call.Topup != nil:
		reply.Passbook, err = t.transfer(events.EntryTopup, call.Topup)
	case call.Payout != nil:
		reply.Passbook, err = t.transfer(events.EntryPayout, call.Payout)
	default:
		err = invalid("the hub takes no such call from its owner")
	}
	return err
}
