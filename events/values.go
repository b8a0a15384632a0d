// Package events defines what qalsh says and stores: requests, the events of
// the execlog, transcripts, money, and the messages between caller and device.
// It holds data and the arithmetic that every party must agree on, and no I/O.
package events

import (
	"crypto/sha256"
	"encoding/hex"
	"time"

	"qalsh/events/codec"
	"qalsh/events/identity"
)

// Version is the format version of requests and transcripts.
const Version = 1

// Hash is a SHA-256 digest. Its text form is hex.
type Hash [sha256.Size]byte

// HashOf hashes the canonical encoding of v.
func HashOf[T any](v *T) Hash { return sha256.Sum256(codec.Encode(v)) }

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// IsZero reports whether the hash is unset.
func (h Hash) IsZero() bool { return h == Hash{} }

// MarshalJSON writes the text form.
func (h Hash) MarshalJSON() ([]byte, error) { return codec.HexToJSON(h[:]), nil }

// UnmarshalJSON reads the text form.
func (h *Hash) UnmarshalJSON(data []byte) error { return codec.HexFromJSON(h[:], data) }

// Time is microseconds since the Unix epoch. Its text form is RFC 3339, in UTC.
type Time int64

// Now is the current time.
func Now() Time { return Time(time.Now().UnixMicro()) }

// Std converts to the standard library's type.
func (t Time) Std() time.Time { return time.UnixMicro(int64(t)).UTC() }

// Add returns the time d later.
func (t Time) Add(d time.Duration) Time { return t + Time(d.Microseconds()) }

// MarshalJSON writes the text form.
func (t Time) MarshalJSON() ([]byte, error) { return t.Std().MarshalJSON() }

// UnmarshalJSON reads the text form.
func (t *Time) UnmarshalJSON(data []byte) error {
	var std time.Time
	err := std.UnmarshalJSON(data)
	*t = Time(std.UnixMicro())
	return err
}

// Millis is a length of time in milliseconds.
type Millis int64

// MillisOf converts a duration, rounding down.
func MillisOf(d time.Duration) Millis { return Millis(d.Milliseconds()) }

// Duration converts to the standard library's type.
func (m Millis) Duration() time.Duration { return time.Duration(m) * time.Millisecond }

// Statement is a value that can be signed. Each kind has its own label, so
// that a signature made for one purpose serves no other.
type Statement interface{ Label() string }

// Signed is a statement with its author's Ed25519 signature.
type Signed[T Statement] struct {
	Body      T      `json:"body"`
	Signature []byte `json:"signature"`
}

// Sign signs a statement.
func Sign[T Statement](author *identity.Secret, body T) Signed[T] {
	return Signed[T]{Body: body, Signature: author.Sign(signedBytes(&body))}
}

// SignedBy reports whether the holder of key signed this statement.
func (s *Signed[T]) SignedBy(key identity.Key) bool {
	return key.Verify(signedBytes(&s.Body), s.Signature)
}

// Message returns the bytes that the signature is over.
func (s *Signed[T]) Message() []byte { return signedBytes(&s.Body) }

func signedBytes[T Statement](body *T) []byte {
	return append([]byte("qalsh v1 "+(*body).Label()+"\x00"), codec.Encode(body)...)
}
