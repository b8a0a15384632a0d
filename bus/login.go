package bus

import (
	"errors"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"qalsh/events/identity"
)

// MaxNonceBytes bounds what a server may have a login key sign. Whatever else
// that key signs is longer, so no server can obtain it.
const MaxNonceBytes = 64

// LogIn makes a connection prove a login key to the door.
func LogIn(login *identity.Secret) nats.Option {
	return func(options *nats.Options) error {
		key := login.LoginKey()
		nkey, err := nkeys.Encode(nkeys.PrefixByteUser, key[:])
		if err != nil {
			return err
		}
		return nats.Nkey(string(nkey), func(nonce []byte) ([]byte, error) {
			if len(nonce) > MaxNonceBytes {
				return nil, errors.New("the server's nonce is too long")
			}
			return login.SignLogin(nonce), nil
		})(options)
	}
}
