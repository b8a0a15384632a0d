package identity

import (
	"errors"
	"time"
)

const (
	tokenPrefix = "qalsh1_"
	// DefaultInviteTTL is how long an invite can be accepted.
	DefaultInviteTTL = 24 * time.Hour
)

// Invite is what a token carries: enough to reach a device, pin it, and prove
// once that its operator sent you.
type Invite struct {
	Device   string `json:"device"`
	Keys     Public `json:"keys"`
	Address  string `json:"address"`
	Agent    string `json:"agent"` // the agent's name on that device
	Operator bool   `json:"operator"`
	Expires  int64  `json:"expires"` // Unix seconds
	// Seed is the secret. The device keeps only the login key derived from it.
	Seed Key `json:"seed"`
	// Via is set, with RelayAddress, for a device in a fleet.
	Via *Via `json:"via,omitempty"`
}

// Token returns the invite as one word.
func (i Invite) Token() string { return EncodeToken(tokenPrefix, &i) }

// ParseInvite reads a token, ignoring the white space that pasting adds.
func ParseInvite(token string) (*Invite, error) {
	invite, err := DecodeToken[Invite](tokenPrefix, token)
	if errors.Is(err, ErrOtherToken) {
		return nil, errors.New("this is not an invite: a token from `qalsh invite` starts with " + tokenPrefix)
	}
	if err != nil {
		return nil, err
	}
	// Both names end up in file names and on terminals.
	if err := errors.Join(CheckName("device", invite.Device), CheckName("agent", invite.Agent)); err != nil {
		return nil, err
	}
	return invite, nil
}
