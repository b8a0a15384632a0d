package projections

import (
	"cmp"
	"slices"

	"qalsh/events"
	"qalsh/events/identity"
)

// Members is who a device has invited, paired with and revoked. The zero
// value is empty. Apply never changes a slice in place, so a copy of the
// struct is a stable view that needs no lock.
type Members struct {
	Active  []events.Member `json:"active"` // sorted by login key
	Invites []events.Member `json:"invites"`
	// Revoked keeps old keys, so that no new agent can claim one and read its results.
	Revoked []events.Member `json:"revoked"`
}

// Apply folds an event; those about other things change nothing.
func (m *Members) Apply(e *events.Event) {
	if e.Member == nil {
		return
	}
	member := *e.Member
	named := func(other events.Member) bool { return other.Name == member.Name }
	switch e.Kind {
	case events.Invited:
		m.Invites = append(without(m.Invites, func(old events.Member) bool { return old.Expires < e.At }), member)
	case events.Paired:
		m.Invites = without(m.Invites, func(old events.Member) bool { return old.Invite == member.Invite })
		m.Revoked = without(m.Revoked, func(old events.Member) bool { return old.Keys == member.Keys })
		m.Active = append(without(m.Active, named), member)
		slices.SortFunc(m.Active, func(a, b events.Member) int { return compareLogin(a, b.Keys.Login) })
	case events.Revoked:
		if active, ok := m.Named(member.Name); ok {
			m.Revoked = append(slices.Clip(m.Revoked), active)
		}
		m.Active = without(m.Active, named)
		// An operator must not get back in by an invite of its own.
		m.Invites = without(m.Invites, func(invite events.Member) bool { return named(invite) || invite.By == member.Name })
	default:
	}
}

func without(members []events.Member, drop func(events.Member) bool) []events.Member {
	return slices.DeleteFunc(slices.Clone(members), drop)
}

func compareLogin(member events.Member, login identity.Key) int {
	return cmp.Compare(string(member.Keys.Login[:]), string(login[:]))
}

func find(members []events.Member, match func(events.Member) bool) (events.Member, bool) {
	if i := slices.IndexFunc(members, match); i >= 0 {
		return members[i], true
	}
	return events.Member{}, false
}

// ByLogin finds the active member that a login key belongs to.
func (m Members) ByLogin(login identity.Key) (events.Member, bool) {
	if i, ok := slices.BinarySearchFunc(m.Active, login, compareLogin); ok {
		return m.Active[i], true
	}
	return events.Member{}, false
}

// Named finds an active member.
func (m Members) Named(name string) (events.Member, bool) {
	return find(m.Active, func(member events.Member) bool { return member.Name == name })
}

// Invite finds the unused, unexpired invite that a login key belongs to.
func (m Members) Invite(login identity.Key, now events.Time) (events.Member, bool) {
	return find(m.Invites, func(invite events.Member) bool { return invite.Invite == login && now <= invite.Expires })
}

// Knows reports whether a name is, or was, an agent's or an invite's.
func (m Members) Knows(name string) bool {
	_, ok := find(slices.Concat(m.Active, m.Invites, m.Revoked), func(member events.Member) bool { return member.Name == name })
	return ok
}

// EverPinned reports whether a signing key is, or was, a member's.
func (m Members) EverPinned(sign identity.Key) bool {
	has := func(member events.Member) bool { return member.Keys.Sign == sign }
	return slices.ContainsFunc(m.Active, has) || slices.ContainsFunc(m.Revoked, has)
}

// Claimed finds a member, past or present, with some of these keys but not all.
func (m Members) Claimed(keys identity.Public) (events.Member, bool) {
	return find(slices.Concat(m.Active, m.Revoked), func(member events.Member) bool {
		return member.Keys != keys && (member.Keys.Sign == keys.Sign || member.Keys.Login == keys.Login)
	})
}
