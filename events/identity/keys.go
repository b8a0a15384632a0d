// Package identity holds who is who: keys, the pins that fix a peer's keys,
// the invites that exchange them, and where they lie in a qalsh home.
package identity

import (
	"crypto/ecdh"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"sync"

	"qalsh/events/codec"
)

// Key is a 32-byte key. Its text form is hex.
type Key [32]byte

// ParseKey reads a key's text form.
func ParseKey(digits string) (Key, error) {
	var k Key
	err := codec.ParseHex(k[:], digits)
	return k, err
}

// RandomKey returns 32 fresh random bytes.
func RandomKey() Key {
	var k Key
	rand.Read(k[:])
	return k
}

func (k Key) String() string { return hex.EncodeToString(k[:]) }

// IsZero reports whether the key is unset.
func (k Key) IsZero() bool { return k == Key{} }

// MarshalJSON writes the text form.
func (k Key) MarshalJSON() ([]byte, error) { return codec.HexToJSON(k[:]), nil }

// UnmarshalJSON reads the text form.
func (k *Key) UnmarshalJSON(data []byte) error { return codec.HexFromJSON(k[:], data) }

// Fingerprint is the id by which people and subjects name a signing key.
func (k Key) Fingerprint() string {
	sum := sha256.Sum256(k[:])
	return hex.EncodeToString(sum[:16])
}

// Verify reports whether signature is this Ed25519 key's, over message.
func (k Key) Verify(message, signature []byte) bool {
	return ed25519.Verify(k[:], message, signature)
}

// Public is what a peer pins.
type Public struct {
	Sign     Key `json:"sign"`     // Ed25519: requests, vouchers, frames, checkpoints
	Exchange Key `json:"exchange"` // X25519: the channel's static key
	Login    Key `json:"login"`    // Ed25519: NATS login alone, as the server chooses what it signs
}

// Secret is an identity's private keys, all derived from one seed.
type Secret struct {
	seed     Key
	sign     func() ed25519.PrivateKey
	login    func() ed25519.PrivateKey
	exchange func() *ecdh.PrivateKey
}

// NewSecret makes a fresh identity.
func NewSecret() *Secret { return FromSeed(RandomKey()) }

// FromSeed returns the identity that a seed stands for. Each key is computed
// on first use, since a short-lived process seldom needs them all at once.
func FromSeed(seed Key) *Secret {
	s := &Secret{seed: seed}
	ed25519For := func(purpose string) func() ed25519.PrivateKey {
		return sync.OnceValue(func() ed25519.PrivateKey {
			derived := s.Derive(purpose)
			return ed25519.NewKeyFromSeed(derived[:])
		})
	}
	s.sign, s.login = ed25519For("sign"), ed25519For("login")
	s.exchange = sync.OnceValue(func() *ecdh.PrivateKey {
		derived := s.Derive("exchange")
		return must(ecdh.X25519().NewPrivateKey(derived[:]))
	})
	return s
}

// Derive returns the secret key for one purpose, such as sealing the log.
func (s *Secret) Derive(purpose string) Key {
	return Key(must(hkdf.Expand(sha256.New, s.seed[:], "qalsh v1 "+purpose, len(Key{}))))
}

// Public returns the keys that peers pin.
func (s *Secret) Public() Public {
	return Public{Sign: s.SignKey(), Exchange: Key(s.exchange().PublicKey().Bytes()), Login: s.LoginKey()}
}

// SignKey is the public half of the signing key.
func (s *Secret) SignKey() Key { return Key(s.sign()[ed25519.SeedSize:]) }

// LoginKey is the public half of the login key.
func (s *Secret) LoginKey() Key { return Key(s.login()[ed25519.SeedSize:]) }

// ExchangeKey is the private X25519 key.
func (s *Secret) ExchangeKey() *ecdh.PrivateKey { return s.exchange() }

// Sign signs a message that the caller has already bound to its purpose.
func (s *Secret) Sign(message []byte) []byte { return ed25519.Sign(s.sign(), message) }

// SignLogin signs a NATS server's nonce.
func (s *Secret) SignLogin(nonce []byte) []byte { return ed25519.Sign(s.login(), nonce) }

// must is for calls that fail only on a wrong key length.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
