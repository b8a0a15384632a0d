package fleet

import (
	"errors"
	"slices"
	"time"

	"qalsh/events"
	"qalsh/events/identity"
)

const tokenPrefix = "qalshfleet1_"

// Token is what `qalsh hub invite` prints. With no delegation it only tells an
// owner whose key is kept elsewhere where the hub is.
type Token struct {
	Hub        Hub                        `json:"hub"`
	Delegation *events.Signed[Delegation] `json:"delegation"`
	Seed       identity.Key               `json:"seed"`
}

// Terms is what an owner chooses about a token. See Delegation.
type Terms struct {
	Role   identity.Role
	Name   string
	Labels []string
	Uses   int64
	TTL    time.Duration
}

// NewToken makes a token's secret, and signs its delegation. It enrols nobody
// until the hub has been told of it.
func NewToken(hub Hub, owner *identity.Secret, terms Terms, now events.Time) *Token {
	seed := identity.RandomKey()
	delegation := events.Sign(owner, Delegation{
		Owner: owner.SignKey(), Role: terms.Role, Token: identity.FromSeed(seed).Public(), Name: terms.Name,
		Labels: slices.Sorted(slices.Values(terms.Labels)), Uses: terms.Uses, Issued: now, Expires: now.Add(terms.TTL),
	})
	return &Token{Hub: hub, Delegation: &delegation, Seed: seed}
}

// Text returns the token as one word.
func (t *Token) Text() string { return identity.EncodeToken(tokenPrefix, t) }

// IsToken tells a fleet's token, even a damaged one, from a device's invite.
func IsToken(text string) bool {
	_, err := identity.DecodeToken[Token](tokenPrefix, text)
	return !errors.Is(err, identity.ErrOtherToken)
}

// ParseToken reads a token, and checks that its parts belong together.
func ParseToken(text string) (*Token, error) {
	token, err := identity.DecodeToken[Token](tokenPrefix, text)
	if errors.Is(err, identity.ErrOtherToken) {
		return nil, errors.New("this is not a fleet's token: one from `qalsh hub invite` starts with " + tokenPrefix)
	}
	if err != nil {
		return nil, err
	}
	if token.Delegation == nil {
		return token, nil
	}
	if !token.Delegation.SignedBy(token.Hub.Owner.Sign) || token.Delegation.Body.Token != identity.FromSeed(token.Seed).Public() {
		return nil, errors.New("the token is not one that the fleet's owner signed: ask for a new one")
	}
	return token, token.Delegation.Body.Check()
}

// Check refuses a delegation that no newcomer could use.
func (d *Delegation) Check() error {
	switch {
	case d.Role != identity.Device && d.Role != identity.Agent:
		return errors.New("a token enrols a device or an agent")
	case d.Uses < 1 || d.Name != "" && d.Uses != 1:
		return errors.New("a token has at least one use, and exactly one if it names who it enrols")
	case d.Role == identity.Agent && len(d.Labels) > 0:
		return errors.New("only devices have labels")
	case d.Role == identity.Agent || d.Name != "":
		return errors.Join(checkNewcomer(d.Role, d.Name), CheckLabels(d.Labels))
	}
	return CheckLabels(d.Labels)
}
