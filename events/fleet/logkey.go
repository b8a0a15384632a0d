package fleet

import (
	"crypto/ecdh"
	"crypto/hpke"
	"errors"
	"fmt"

	"qalsh/events/identity"
)

// DeviceLog is the name that the frames of a device's execlog carry.
const DeviceLog = "execlog"

// wrapInfo binds a wrapped key to its device, so that the hub cannot pass it off as another's.
func wrapInfo(device identity.Key) []byte {
	return append([]byte("qalsh v1 log key\x00"), device[:]...)
}

// WrapLogKey encrypts the key that seals a device's execlog to the owner, with HPKE (RFC 9180).
func WrapLogKey(device *identity.Secret, owner identity.Public) ([]byte, error) {
	recipient, err := hpke.DHKEM(ecdh.X25519()).NewPublicKey(owner.Exchange[:])
	if err != nil {
		return nil, fmt.Errorf("the owner's key is not usable: %w", err)
	}
	key := device.Derive("log")
	return hpke.Seal(recipient, hpke.HKDFSHA256(), hpke.ChaCha20Poly1305(), wrapInfo(device.SignKey()), key[:])
}

// UnwrapLogKey returns what opens the archived frames of the device with that signing key.
func UnwrapLogKey(owner *identity.Secret, device identity.Key, wrapped []byte) (identity.Sealer, error) {
	recipient, err := hpke.NewDHKEMPrivateKey(owner.ExchangeKey())
	if err != nil {
		return identity.Sealer{}, err
	}
	key, err := hpke.Open(recipient, hpke.HKDFSHA256(), hpke.ChaCha20Poly1305(), wrapInfo(device), wrapped)
	if err != nil || len(key) != len(identity.Key{}) {
		return identity.Sealer{}, errors.New("the device's log key was not wrapped to this owner")
	}
	return identity.NewSealer(identity.Key(key)), nil
}
