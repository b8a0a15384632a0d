package identity

import (
	"crypto/cipher"
	"crypto/rand"
	"errors"
	"slices"

	"golang.org/x/crypto/chacha20poly1305"
)

// Sealer encrypts data at rest with XChaCha20-Poly1305, whose nonces are long
// enough to be drawn at random for the life of a log.
type Sealer struct{ aead cipher.AEAD }

// NewSealer returns a Sealer for a secret key.
func NewSealer(key Key) Sealer { return Sealer{must(chacha20poly1305.NewX(key[:]))} }

// Seal returns a nonce followed by the ciphertext, bound to context.
func (s Sealer) Seal(plain, context []byte) []byte {
	nonce := make([]byte, s.aead.NonceSize(), s.aead.NonceSize()+len(plain)+s.aead.Overhead())
	rand.Read(nonce)
	return s.aead.Seal(nonce, nonce, plain, context)
}

// Peel is Open, but keeps the nonce in front of the plaintext, for Reseal.
func (s Sealer) Peel(sealed, context []byte) ([]byte, error) {
	plain, err := s.Open(sealed, context)
	if err != nil {
		return nil, err
	}
	return slices.Concat(sealed[:s.aead.NonceSize()], plain), nil
}

// Reseal gives back the bytes that were peeled. It uses their nonce again, which
// is safe only for that very plaintext: keep what Peel returned authenticated.
func (s Sealer) Reseal(peeled, context []byte) ([]byte, error) {
	n := s.aead.NonceSize()
	if len(peeled) < n {
		return nil, errors.New("peeled data is cut short")
	}
	return s.aead.Seal(append(make([]byte, 0, len(peeled)+s.aead.Overhead()), peeled[:n]...), peeled[:n], peeled[n:], context), nil
}

// Open is the inverse of Seal.
func (s Sealer) Open(sealed, context []byte) ([]byte, error) {
	if len(sealed) < s.aead.NonceSize() {
		return nil, errors.New("sealed data is cut short")
	}
	return s.aead.Open(nil, sealed[:s.aead.NonceSize()], sealed[s.aead.NonceSize():], context)
}
