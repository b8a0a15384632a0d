// Package registry folds a hub's facts into who its members are: tokens,
// devices and their archives, agents, and the devices' guests.
package registry

import (
	"slices"

	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

// Registry is not safe for concurrent use. Apply replaces a Device, a Token or
// a slice and never changes one, so what a query returns stays as it was.
type Registry struct {
	Snapshot
	owner identity.Key

	members  map[identity.Key]Member       // by each of their three keys, present and retired
	places   map[identity.Key]int          // in Devices, by signing key
	names    map[string]int                // in Devices: the latest of each name
	tokens   map[identity.Key]*Token       // by login and exchange key
	visiting map[identity.Key][]invitation // by a guest's login key
}

// Snapshot is all that a Registry knows, in a form that codec can encode.
type Snapshot struct {
	Devices []*Device          `json:"devices"` // in order of enrolment
	Tokens  []*Token           `json:"tokens"`
	Roll    fleet.Roll         `json:"roll"`
	Notices []fleet.Notice     `json:"notices"`
	Nodes   []fleet.NodeReport `json:"nodes"` // sorted by name
}

// Member is a device's or an agent's keys.
type Member struct {
	Role identity.Role
	Name string
	Keys identity.Public
	Card *fleet.Card
	// Retired keys stay known, so that nobody enrols them again.
	Retired bool
}

// Device is one set of a device's keys, and so one log.
type Device struct {
	Newcomer *fleet.Newcomer `json:"newcomer"`
	Retired  bool            `json:"retired"`
	Guests   []fleet.Guest   `json:"guests"`
	Archive  Archive         `json:"archive"`
}

// Enrolment is the device's name, keys and labels.
func (d *Device) Enrolment() *fleet.Enrolment { return &d.Newcomer.Card.Enrolment.Body }

// Token is a delegation that the hub has been told of, and how much is left of it.
type Token struct {
	Terms fleet.Delegation `json:"terms"`
	Left  int64            `json:"left"`
}

type invitation struct {
	device  identity.Key
	expires events.Time
}

// Restore returns the registry of a snapshot, which it takes over. The zero Snapshot is an empty fleet.
func Restore(from Snapshot, owner identity.Key) *Registry {
	r := &Registry{
		Snapshot: from, owner: owner,
		members: map[identity.Key]Member{}, places: map[identity.Key]int{}, names: map[string]int{},
		tokens: map[identity.Key]*Token{}, visiting: map[identity.Key][]invitation{},
	}
	for place, device := range r.Devices {
		r.indexDevice(place)
		r.invite(device)
	}
	for _, token := range r.Tokens {
		r.indexToken(token)
	}
	for _, notice := range r.Notices {
		if notice.Card != nil {
			r.indexAgent(notice.Card)
		}
	}
	return r
}

// Save returns the present state. Later facts do not change it.
func (r *Registry) Save() Snapshot {
	saved := r.Snapshot
	saved.Devices, saved.Tokens = slices.Clone(r.Devices), slices.Clone(r.Tokens)
	return saved
}

// Member finds the device or agent that has, or had, any one key.
func (r *Registry) Member(key identity.Key) (Member, bool) {
	member, ok := r.members[key]
	return member, ok
}

// Device finds a device, retired or not, by its signing key, or returns nil.
func (r *Registry) Device(sign identity.Key) *Device {
	if place, ok := r.places[sign]; ok {
		return r.Devices[place]
	}
	return nil
}

// Named finds the latest device that has had a name, or returns nil.
func (r *Registry) Named(name string) *Device {
	if place, ok := r.names[name]; ok {
		return r.Devices[place]
	}
	return nil
}

// Token finds a token by its login or exchange key, or returns nil.
func (r *Registry) Token(key identity.Key) *Token { return r.tokens[key] }

// Usable reports whether a token, which may be nil, can enrol someone now.
func (r *Registry) Usable(token *Token, now events.Time) bool {
	if token == nil || token.Left <= 0 || now > token.Terms.Expires {
		return false
	}
	if token.Terms.Role == identity.Agent {
		agent, _ := r.Roll.Named(token.Terms.Name)
		return agent.Token == token.Terms.Token.Sign
	}
	return true
}

// Promised reports whether a token that can still be used names a device.
func (r *Registry) Promised(name string, now events.Time) bool {
	return slices.ContainsFunc(r.Tokens, func(token *Token) bool {
		return token.Terms.Role == identity.Device && token.Terms.Name == name && r.Usable(token, now)
	})
}

// Hosts returns the signing keys of the devices that have a login key as their guest now.
func (r *Registry) Hosts(login identity.Key, now events.Time) []identity.Key {
	var hosts []identity.Key
	for _, invited := range r.visiting[login] {
		if invited.expires == 0 || now <= invited.expires {
			hosts = append(hosts, invited.device)
		}
	}
	return hosts
}

func (r *Registry) indexMember(role identity.Role, card *fleet.Card, retired bool) {
	enrolment := &card.Enrolment.Body
	member := Member{Role: role, Name: enrolment.Name, Keys: enrolment.Keys, Card: card, Retired: retired}
	r.members[member.Keys.Sign], r.members[member.Keys.Exchange], r.members[member.Keys.Login] = member, member, member
}

func (r *Registry) indexDevice(place int) {
	device := r.Devices[place]
	enrolment := device.Enrolment()
	r.places[enrolment.Keys.Sign], r.names[enrolment.Name] = place, place
	r.indexMember(identity.Device, &device.Newcomer.Card, device.Retired)
}

func (r *Registry) indexAgent(card *fleet.Card) {
	agent, _ := r.Roll.Named(card.Enrolment.Body.Name)
	r.indexMember(identity.Agent, card, agent.Keys != card.Enrolment.Body.Keys)
}

func (r *Registry) indexToken(token *Token) {
	r.tokens[token.Terms.Token.Login], r.tokens[token.Terms.Token.Exchange] = token, token
}

func (r *Registry) invite(device *Device) {
	for _, guest := range device.Guests {
		r.visiting[guest.Login] = append(r.visiting[guest.Login], invitation{device.Enrolment().Keys.Sign, guest.Expires})
	}
}
