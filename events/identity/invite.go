package identity

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"strings"
	"time"

	"qalsh/events/codec"
)

const (
	tokenPrefix   = "qalsh1_"
	tokenSumBytes = 4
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
}

// Token returns the invite as one word. A checksum tells a bad paste from a bad key.
func (i Invite) Token() string {
	body := codec.Encode(&i)
	sum := sha256.Sum256(body)
	return tokenPrefix + base64.RawURLEncoding.EncodeToString(append(body, sum[:tokenSumBytes]...))
}

// ParseInvite reads a token, ignoring the white space that pasting adds.
func ParseInvite(token string) (*Invite, error) {
	encoded, ok := strings.CutPrefix(strings.Join(strings.Fields(token), ""), tokenPrefix)
	if !ok {
		return nil, errors.New("this is not an invite: a token from `qalsh invite` starts with " + tokenPrefix)
	}
	damaged := errors.New("the invite is cut short or mistyped: copy the whole token again")
	raw, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil || len(raw) < tokenSumBytes {
		return nil, damaged
	}
	body, tail := raw[:len(raw)-tokenSumBytes], raw[len(raw)-tokenSumBytes:]
	if sum := sha256.Sum256(body); !bytes.Equal(tail, sum[:tokenSumBytes]) {
		return nil, damaged
	}
	invite, err := codec.Decode[Invite](body)
	if err != nil {
		return nil, damaged
	}
	// Both names end up in file names and on terminals.
	if err := errors.Join(CheckName("device", invite.Device), CheckName("agent", invite.Agent)); err != nil {
		return nil, err
	}
	return invite, nil
}
