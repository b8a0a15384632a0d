package fleet

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"qalsh/events/identity"
)

// A home holds at most one owner's key and one hub node. With its devices and agents:
//
//	owners/owner/key     the owner's key
//	hubs/hub/node.json   the secret that a hub's nodes share, and which of them this is
//	ROLEs/NAME/hub.json  the Membership of any of the four
const (
	NodeName  = "hub"
	OwnerName = "owner"
)

// Node is the role of a hub's own key.
const Node identity.Role = "hub"

// ErrNoFleet means that an identity has not joined a fleet, or that a home holds no owner's key.
var ErrNoFleet = errors.New("not in a fleet")

// Membership is an identity's pin of its hub.
type Membership struct {
	Hub Hub `json:"hub"`
	// Card is a device's or an agent's own. It holds the name that the fleet knows it by.
	Card *Card `json:"card,omitempty"`
	// Former are an agent's earlier signing keys, which its older receipts name.
	Former []identity.Key `json:"former,omitempty"`
}

// Name is what the fleet knows a device or an agent by.
func (m *Membership) Name() string {
	if m.Card == nil {
		return ""
	}
	return m.Card.Enrolment.Body.Name
}

// Answers reports whether a token is for this very member: the same hub, owner and name.
func (m *Membership) Answers(token *Token) bool {
	return token.Delegation != nil && m.Hub.Keys == token.Hub.Keys && m.Hub.Owner == token.Hub.Owner && m.Name() == token.Delegation.Body.Name
}

func membershipPath(home identity.Home, role identity.Role, name string) string {
	return filepath.Join(home.Dir(role, name), "hub.json")
}

// LoadMembership reads an identity's pin of its hub. The error matches ErrNoFleet if it has none.
func LoadMembership(home identity.Home, role identity.Role, name string) (*Membership, error) {
	if err := identity.CheckName(role, name); err != nil {
		return nil, err
	}
	membership, err := identity.ReadJSON[Membership](membershipPath(home, role, name), identity.OwnerWrites)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s %s is %w", role, name, ErrNoFleet)
	}
	return membership, err
}

// Save stores the pin beside the identity's key, replacing any that is there.
func (m *Membership) Save(home identity.Home, role identity.Role, name string) error {
	return identity.WriteJSON(membershipPath(home, role, name), m)
}

// LoadOwner reads the owner's key and its pin of the hub. The error matches
// ErrNoFleet if the home lacks either.
func LoadOwner(home identity.Home) (*identity.Secret, *Hub, error) {
	if !home.Has(identity.Owner, OwnerName) {
		return nil, nil, fmt.Errorf("%s is %w as its owner: run this where the owner's key is kept, or start a fleet with `qalsh hub init`", home, ErrNoFleet)
	}
	owner, err := home.Load(identity.Owner, OwnerName)
	if err != nil {
		return nil, nil, err
	}
	membership, err := LoadMembership(home, identity.Owner, OwnerName)
	if errors.Is(err, ErrNoFleet) {
		return nil, nil, fmt.Errorf("the owner's key is %w yet: run `qalsh hub owner TOKEN`, with the owner's token that the hub printed", ErrNoFleet)
	}
	if err != nil {
		return nil, nil, err
	}
	return owner, &membership.Hub, nil
}
