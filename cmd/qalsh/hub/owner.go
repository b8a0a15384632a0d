package hub

import (
	"context"
	"errors"
	"fmt"

	"qalsh/bus/hublink"
	"qalsh/bus/relay"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

const ownerKeyPrefix = "qalshowner1_"

func loadOrCreateOwner(home identity.Home) (*identity.Secret, error) {
	if home.Has(identity.Owner, fleet.OwnerName) {
		return home.Load(identity.Owner, fleet.OwnerName)
	}
	return home.Create(identity.Owner, fleet.OwnerName)
}

// OwnerKey returns the public half of this home's owner's key, as InitOptions.Owner
// takes it. It makes the key if there is none.
func OwnerKey(home identity.Home) (string, error) {
	owner, err := loadOrCreateOwner(home)
	if err != nil {
		return "", err
	}
	return identity.EncodeToken(ownerKeyPrefix, new(owner.Public())), nil
}

func chooseOwner(home identity.Home, key string) (identity.Public, error) {
	if key != "" {
		owner, err := identity.DecodeToken[identity.Public](ownerKeyPrefix, key)
		if err != nil || owner.Sign.IsZero() {
			return identity.Public{}, errors.New("--owner is not an owner's key: run `qalsh hub owner` where the key is to be kept, and copy all that it prints")
		}
		return *owner, nil
	}
	if _, _, err := fleet.LoadOwner(home); err == nil {
		return identity.Public{}, ownsAnother(home)
	}
	owner, err := loadOrCreateOwner(home)
	if err != nil {
		return identity.Public{}, err
	}
	return owner.Public(), nil
}

// One key must not own two fleets, since a decree for one would hold in the other.
func ownsAnother(home identity.Home) error {
	return fmt.Errorf("the owner's key in %s has another fleet: use another QALSH_HOME for each", home)
}

// pinForOwner tells the hub's owner where it is, if the owner's key is in this home.
func pinForOwner(home identity.Home, hub *fleet.Hub) error {
	if !home.Has(identity.Owner, fleet.OwnerName) {
		return nil
	}
	owner, err := home.Load(identity.Owner, fleet.OwnerName)
	if err != nil || owner.Public() != hub.Owner {
		return err
	}
	if _, pinned, err := fleet.LoadOwner(home); err == nil && pinned.Keys != hub.Keys {
		return ownsAnother(home)
	}
	return (&fleet.Membership{Hub: *hub}).Save(home, identity.Owner, fleet.OwnerName)
}

// OwnerToken returns the token that tells an owner elsewhere where the hub is. It holds no secret.
func OwnerToken(home identity.Home) (string, error) {
	if _, err := loadSetup(home); err != nil {
		return "", err
	}
	pin, err := fleet.LoadMembership(home, fleet.Node, fleet.NodeName)
	if err != nil {
		return "", err
	}
	return (&fleet.Token{Hub: pin.Hub}).Text(), nil
}

// Own pins the hub that a token from OwnerToken names, for this home's owner's key.
func Own(home identity.Home, text string) (*fleet.Hub, error) {
	token, err := fleet.ParseToken(text)
	if err != nil {
		return nil, err
	}
	if err := relay.CheckURLs(token.Hub.Relay.URLs); err != nil {
		return nil, err
	}
	elsewhere := fmt.Errorf("the key that owns that hub is not in %s: run this where `qalsh hub owner` made it", home)
	if !home.Has(identity.Owner, fleet.OwnerName) {
		return nil, elsewhere
	}
	owner, err := home.Load(identity.Owner, fleet.OwnerName)
	if err != nil {
		return nil, err
	}
	if owner.Public() != token.Hub.Owner {
		return nil, elsewhere
	}
	return &token.Hub, pinForOwner(home, &token.Hub)
}

// Remove takes a device out of the fleet that this home owns.
func Remove(ctx context.Context, home identity.Home, device string) error {
	if err := identity.CheckName(identity.Device, device); err != nil {
		return err
	}
	owner, hub, err := fleet.LoadOwner(home)
	if err != nil {
		return err
	}
	link, err := hublink.Dial(ctx, hub, owner)
	if err != nil {
		return err
	}
	defer link.Close()
	return link.Remove(ctx, device)
}

// Status asks the hub's leader, as this home's node or else as its owner.
func Status(ctx context.Context, home identity.Home) (*fleet.Status, error) {
	self, hub, err := statusCaller(home)
	if err != nil {
		return nil, err
	}
	link, err := hublink.Dial(ctx, hub, self)
	if errors.Is(err, relay.ErrUnreachable) && !errors.Is(err, relay.ErrCertificate) {
		return nil, fmt.Errorf("%w: check that `qalsh hub serve` is running", err)
	}
	if err != nil {
		return nil, err
	}
	defer link.Close()
	return link.Status(ctx)
}

func statusCaller(home identity.Home) (*identity.Secret, *fleet.Hub, error) {
	if !isNode(home) {
		return fleet.LoadOwner(home)
	}
	s, err := loadSetup(home)
	if err != nil {
		return nil, nil, err
	}
	pin, err := fleet.LoadMembership(home, fleet.Node, fleet.NodeName)
	if err != nil {
		return nil, nil, err
	}
	return identity.FromSeed(s.Seed), &pin.Hub, nil
}
