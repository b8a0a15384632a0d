package registry

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

// Apply folds in a fact that the hub's leader decided, from the commit that
// starts at the given frame. It returns the keys of the members that it retires.
func (r *Registry) Apply(fact *fleet.Fact, at events.Time, commit uint64) (retired []identity.Public, err error) {
	switch {
	case fact.Stored != nil:
		err = r.change(fact.Stored.Device, func(d *Device) (err error) {
			d.Archive, err = d.Archive.with(fact.Stored, commit)
			return err
		})
	case fact.Hosted != nil:
		err = r.change(fact.Hosted.Device, func(d *Device) error {
			r.host(d, fact.Hosted.Guests)
			return nil
		})
	case fact.Delegated != nil:
		r.delegate(fact.Delegated.Body, at)
	case fact.Enrolled != nil:
		retired = r.enrol(fact.Enrolled)
	case fact.Removed != "":
		r.withdraw(identity.Device, fact.Removed)
		retired = r.retire(fact.Removed)
	case fact.Notice != nil:
		return r.publish(fact.Notice)
	case fact.Node != nil:
		others := slices.DeleteFunc(slices.Clone(r.Nodes), func(n fleet.NodeReport) bool { return n.Name == fact.Node.Name })
		r.Nodes = slices.SortedFunc(slices.Values(append(others, *fact.Node)), func(a, b fleet.NodeReport) int { return strings.Compare(a.Name, b.Name) })
	case fact.Led == "" && fact.Ordered.IsZero():
		err = errors.New("it holds a fact that this version of qalsh does not know")
	}
	return retired, err
}

func (r *Registry) change(sign identity.Key, edit func(*Device) error) error {
	place, ok := r.places[sign]
	if !ok {
		return fmt.Errorf("no device has the key %s", sign.Fingerprint())
	}
	device := *r.Devices[place]
	if err := edit(&device); err != nil {
		return err
	}
	r.Devices[place] = &device
	return nil
}

func (r *Registry) host(device *Device, guests []fleet.Guest) {
	sign := device.Enrolment().Keys.Sign
	for _, guest := range device.Guests {
		r.visiting[guest.Login] = slices.DeleteFunc(r.visiting[guest.Login], func(i invitation) bool { return i.device == sign })
		if len(r.visiting[guest.Login]) == 0 {
			delete(r.visiting, guest.Login)
		}
	}
	if device.Guests = guests; device.Retired { // it was removed while its call was on its way
		device.Guests = nil
	}
	r.invite(device)
}

// delegate also forgets the tokens that have expired, and withdraws a device's earlier one.
func (r *Registry) delegate(terms fleet.Delegation, at events.Time) {
	r.Tokens = slices.DeleteFunc(r.Tokens, func(token *Token) bool {
		expired := at > token.Terms.Expires
		if expired {
			delete(r.tokens, token.Terms.Token.Login)
			delete(r.tokens, token.Terms.Token.Exchange)
		}
		return expired
	})
	if terms.Role == identity.Device && terms.Name != "" {
		r.withdraw(terms.Role, terms.Name)
	}
	token := &Token{Terms: terms, Left: terms.Uses}
	r.Tokens = append(r.Tokens, token)
	r.indexToken(token)
}

func (r *Registry) withdraw(role identity.Role, name string) {
	r.spend(func(terms *fleet.Delegation) bool { return terms.Role == role && terms.Name == name })
}

// spend takes a use from the tokens that match. A token with a name has only the one.
func (r *Registry) spend(matches func(*fleet.Delegation) bool) {
	for i, token := range r.Tokens {
		if token.Left > 0 && matches(&token.Terms) {
			r.Tokens[i] = &Token{Terms: token.Terms, Left: token.Left - 1}
			r.indexToken(r.Tokens[i])
		}
	}
}

func (r *Registry) use(card *fleet.Card) {
	r.spend(func(terms *fleet.Delegation) bool { return terms.Token == card.Delegation.Body.Token })
}

// enrol keeps the archive of a device that enrols its present keys again, as it does to change its labels.
func (r *Registry) enrol(newcomer *fleet.Newcomer) (retired []identity.Public) {
	r.use(&newcomer.Card)
	enrolment := &newcomer.Card.Enrolment.Body
	place, known := r.places[enrolment.Keys.Sign]
	if known {
		device := *r.Devices[place]
		device.Newcomer, device.Retired = newcomer, false
		r.Devices[place] = &device
	} else {
		retired = r.retire(enrolment.Name)
		place = len(r.Devices)
		r.Devices = append(r.Devices, &Device{Newcomer: newcomer})
	}
	r.indexDevice(place)
	return retired
}

func (r *Registry) retire(name string) []identity.Public {
	place, ok := r.names[name]
	if !ok {
		return nil
	}
	device := *r.Devices[place]
	device.Retired = true
	r.host(&device, nil)
	r.Devices[place] = &device
	r.indexDevice(place)
	return []identity.Public{device.Enrolment().Keys}
}

func (r *Registry) publish(notice *fleet.Notice) (retired []identity.Public, err error) {
	before := r.Roll
	if err := r.Roll.Apply(notice, r.owner); err != nil {
		return nil, err
	}
	r.Notices = append(r.Notices, *notice)
	if notice.Card != nil {
		r.use(notice.Card)
		r.indexAgent(notice.Card)
		return nil, nil
	}
	if len(r.Roll.Retired) > len(before.Retired) {
		agent, _ := before.Named(notice.Decree.Body.Agent)
		r.indexAgent(r.members[agent.Keys.Sign].Card)
		retired = append(retired, agent.Keys)
	}
	return retired, nil
}
