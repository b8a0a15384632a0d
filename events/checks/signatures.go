package checks

import (
	"github.com/oasisprotocol/curve25519-voi/primitives/ed25519"

	"qalsh/events/identity"
)

// Signatures gathers Ed25519 signatures, which cost about a quarter as much when they are verified together.
type Signatures struct {
	expected []expected
	check    int // the one that is running
}

type expected struct {
	key                identity.Key
	message, signature []byte
	check              int
	failure            error
}

// Expect fails the running check with failure, unless key signed message.
func (s *Signatures) Expect(key identity.Key, message, signature []byte, failure error) {
	s.expected = append(s.expected, expected{key, message, signature, s.check, failure})
}

// firstBad returns nil if all are good. A batch that fails names nobody, and the standard library then judges each.
func (s *Signatures) firstBad() *expected {
	if s.allGood() {
		return nil
	}
	for i := range s.expected {
		if e := &s.expected[i]; !e.key.Verify(e.message, e.signature) {
			return e
		}
	}
	return nil
}

func (s *Signatures) allGood() bool {
	batch := ed25519.NewBatchVerifierWithCapacity(len(s.expected))
	keys := map[identity.Key]*ed25519.ExpandedPublicKey{}
	for i := range s.expected {
		e := &s.expected[i]
		if keys[e.key] == nil {
			key, err := ed25519.NewExpandedPublicKey(e.key[:])
			if err != nil {
				return false
			}
			keys[e.key] = key
		}
		batch.AddExpanded(keys[e.key], e.message, e.signature)
	}
	return batch.VerifyBatchOnly(nil)
}
