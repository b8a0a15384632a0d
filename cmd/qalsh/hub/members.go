package hub

import (
	"errors"
	"slices"

	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/events/text"
	"qalsh/projections/registry"
)

const (
	// maxDevices bounds the sets of device keys that a fleet has ever had, and maxTokens those that have not expired.
	maxDevices = 1 << 18
	maxTokens  = 1 << 16
	// maxWrappedKeyBytes leaves room above the 80 of fleet.WrapLogKey.
	maxWrappedKeyBytes = 256
)

func (t *term) delegate(delegation *events.Signed[fleet.Delegation]) (err error) {
	terms, owner := &delegation.Body, t.hub.Owner.Sign
	if terms.Owner != owner || !delegation.SignedBy(owner) {
		return invalid("the token is not from the fleet's owner")
	}
	if err := terms.Check(); err != nil {
		return invalid("%v", err)
	}
	var known bool
	t.state.View(func(r *registry.Registry) {
		switch known = r.Token(terms.Token.Login) != nil; {
		case terms.Expires < events.Now():
			err = invalid("by the hub's clock the token has expired already: check this machine's clock")
		case len(r.Tokens) >= maxTokens && !slices.ContainsFunc(r.Tokens, func(old *registry.Token) bool { return old.Terms.Expires < events.Now() }):
			err = invalid("the hub has %d tokens that have not expired: make one with --devices --uses N in place of many", maxTokens)
		}
	})
	if known || err != nil {
		return err
	}
	return t.record(&fleet.Fact{Delegated: delegation})
}

// decree takes no account of Ready: a revocation may use the disk's reserve.
func (t *term) decree(signed *events.Signed[fleet.Decree]) error {
	decree := &signed.Body
	if err := checkDecree(decree); err != nil {
		return invalid("%v", err)
	}
	var roll fleet.Roll
	var notices []fleet.Notice
	t.state.View(func(r *registry.Registry) { roll, notices = r.Roll, r.Notices })
	if decree.Seq <= roll.Decrees {
		hash := events.HashOf(decree)
		if slices.ContainsFunc(notices, func(n fleet.Notice) bool {
			return n.Decree != nil && n.Decree.Body.Seq == decree.Seq && events.HashOf(&n.Decree.Body) == hash
		}) {
			return nil
		}
		return fault(events.FaultDiverged, "another decree was made at the same time: run the command again")
	}
	if roll.Contradicts(decree) {
		return invalid("the decree gives agent %s keys that the hub has not enrolled", decree.Agent)
	}
	notice := &fleet.Notice{Decree: signed}
	if err := roll.Apply(notice, t.hub.Owner.Sign); err != nil {
		return invalid("%v", err)
	}
	return t.record(&fleet.Fact{Notice: notice})
}

func checkDecree(decree *fleet.Decree) error {
	parts := 0
	for _, set := range []bool{!decree.Token.IsZero(), decree.Grant != nil, decree.Revoke} {
		if set {
			parts++
		}
	}
	if parts != 1 {
		return errors.New("a decree does one thing: it names a token, grants or revokes")
	}
	if decree.Grant != nil {
		if err := checkSelector(decree.Grant.Devices); err != nil {
			return err
		}
	}
	return identity.CheckName(identity.Agent, decree.Agent)
}

func checkSelector(devices fleet.Selector) error {
	if len(devices) > fleet.MaxSelectorBytes {
		return errors.New("the selector names too many devices: give them a label, and select by that")
	}
	return devices.Check()
}

func (t *term) remove(name string) error {
	var known bool
	t.state.View(func(r *registry.Registry) {
		known = r.Named(name) != nil || slices.ContainsFunc(r.Tokens, func(token *registry.Token) bool {
			return token.Terms.Role == identity.Device && token.Terms.Name == name
		})
	})
	if !known {
		return noSuchDevice(name)
	}
	return t.record(&fleet.Fact{Removed: name})
}

func noSuchDevice(name string) error {
	return fault(events.FaultNotFound, "the fleet has no device %s: `qalsh hosts` lists them", text.Quote(name))
}

func (t *term) enrol(holder party, newcomer *fleet.Newcomer) (*fleet.Standing, error) {
	card := &newcomer.Card
	terms := &card.Delegation.Body
	if terms.Token != holder.keys {
		return nil, invalid("the card is not under this token")
	}
	if err := card.Verify(t.hub.Owner.Sign, terms.Role); err != nil {
		return nil, invalid("the %s cannot be enrolled: %v", terms.Role, err)
	}
	if size := len(newcomer.LogKey); terms.Role == identity.Device && (size == 0 || size > maxWrappedKeyBytes) {
		return nil, invalid("a device must wrap its log key to the fleet's owner")
	}
	if err := t.ready(); err != nil {
		return nil, err
	}

	t.orders.Lock()
	defer t.orders.Unlock()
	var earlier *fleet.Card
	var roll fleet.Roll
	var err error
	t.state.View(func(r *registry.Registry) {
		roll = r.Roll
		earlier, err = t.judgeCard(r, card)
	})
	if err != nil {
		return nil, err
	}
	if earlier != nil {
		return &fleet.Standing{Card: *earlier}, nil
	}
	fact := &fleet.Fact{Enrolled: newcomer}
	if terms.Role == identity.Agent {
		fact = &fleet.Fact{Notice: &fleet.Notice{Card: card}}
		if err := roll.Apply(fact.Notice, t.hub.Owner.Sign); err != nil {
			return nil, invalid("%v", err)
		}
	}
	return &fleet.Standing{Card: *card}, t.record(fact)
}

// judgeCard applies the rules that only the hub can: uses, expiry, and that names
// and keys are unique. It returns the card that this one repeats, if there is one.
func (t *term) judgeCard(r *registry.Registry, card *fleet.Card) (*fleet.Card, error) {
	terms, enrolment := &card.Delegation.Body, &card.Enrolment.Body
	keys := enrolment.Keys
	member, known := r.Member(keys.Sign)
	same := known && member.Role == terms.Role && member.Keys == keys && member.Name == enrolment.Name
	if same && !member.Retired && member.Card.Delegation.Body.Token == terms.Token {
		return member.Card, nil
	}
	if !r.Usable(r.Token(terms.Token.Login), events.Now()) {
		return nil, invalid("the token has expired, or been used or withdrawn: ask the fleet's owner for a new one")
	}
	if terms.Role == identity.Device {
		switch holder := r.Named(enrolment.Name); {
		case holder != nil && terms.Name == "":
			return nil, invalid("the name %s is, or was, another device's: choose another, or ask the fleet's owner for a token from `qalsh hub invite --device %[1]s`", enrolment.Name)
		case terms.Name == "" && r.Promised(enrolment.Name, events.Now()):
			return nil, invalid("the name %s is kept for the holder of another token: choose another", enrolment.Name)
		case same && holder.Enrolment().Keys == keys: // new labels, or back after its removal
			return nil, nil
		case len(r.Devices) >= maxDevices:
			return nil, invalid("the fleet has had %d devices, and can take no more", maxDevices)
		}
	}
	for _, key := range []identity.Key{keys.Sign, keys.Exchange, keys.Login} {
		if _, taken := r.Member(key); taken || key.IsZero() || r.Token(key) != nil || has(t.hub.Keys, key) || has(t.hub.Owner, key) {
			return nil, invalid("these keys are, or were, in this fleet already: enrol new ones")
		}
	}
	return nil, nil
}

func has(keys identity.Public, key identity.Key) bool {
	return key == keys.Sign || key == keys.Exchange || key == keys.Login
}

func (t *term) standing(who party) *fleet.Standing {
	standing := &fleet.Standing{Card: *who.card}
	if who.role == identity.Agent {
		t.state.View(func(r *registry.Registry) {
			agent, _ := r.Roll.Named(who.name)
			standing.Grants = agent.Grants
		})
	}
	return standing
}

func (t *term) notices(after int64) *fleet.Notices {
	var all []fleet.Notice
	t.state.View(func(r *registry.Registry) { all = r.Notices })
	rest := all[min(max(after, 0), int64(len(all))):]
	return &fleet.Notices{List: rest[:min(len(rest), fleet.PageItems)], Total: int64(len(all))}
}
