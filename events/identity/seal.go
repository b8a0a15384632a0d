package identity

import (
	"crypto/cipher"
	"crypto/rand"
	"errors"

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

// Open is the inverse of Seal.
func (s Sealer) Open(sealed, context []byte) ([]byte, error) {
	if len(sealed) < s.aead.NonceSize() {
		return nil, errors.New("sealed data is cut short")
	}
	return s.aead.Open(nil, sealed[:s.aead.NonceSize()], sealed[s.aead.NonceSize():], context)
}
