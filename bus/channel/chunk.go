package channel

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/flynn/noise"
)

const (
	tagBytes      = 16
	headerBytes   = 5 // a kind, and a big-endian count
	overheadBytes = headerBytes + tagBytes
)

type kind byte

const (
	kindData    kind = iota // the count is how many bytes of the message follow this chunk
	kindCredit              // the count is how much of the window is free again; also the heartbeat
	kindGoodbye             // the sender has closed
	kindRefusal             // the device does not accept the caller
)

// chunk is what one NATS message holds, sealed.
type chunk struct {
	kind  kind
	count int
	data  []byte
}

// cost is what a chunk of data takes of the window.
func (c chunk) cost() int { return max(len(c.data), minChunkCost) }

// ratchet is one direction of a conversation. Each chunk is sealed under its
// own key, from which no earlier key follows, and is bound to the tag of the
// one before it, the first to the handshake's hash. So only the next one opens.
type ratchet struct {
	cipher *noise.CipherState
	link   []byte
}

func newRatchet(cipher *noise.CipherState, handshake *noise.HandshakeState) *ratchet {
	return &ratchet{cipher: cipher, link: bytes.Clone(handshake.ChannelBinding())}
}

func (r *ratchet) advance(tag []byte) {
	r.link = append(r.link[:0], tag...)
	r.cipher.Rekey()
}

// seal reuses buffer for the result.
func (r *ratchet) seal(buffer []byte, c chunk) ([]byte, error) {
	plain := append(slices.Grow(buffer[:0], len(c.data)+overheadBytes), byte(c.kind))
	plain = append(binary.BigEndian.AppendUint32(plain, uint32(c.count)), c.data...)
	sealed, err := r.cipher.Encrypt(plain[:0], r.link, plain)
	if err != nil {
		return nil, err
	}
	r.advance(sealed[len(sealed)-tagBytes:])
	return sealed, nil
}

// open decrypts in place.
func (r *ratchet) open(sealed []byte) (chunk, error) {
	if len(sealed) < overheadBytes || len(sealed) > BulkChunkBytes {
		return chunk{}, errOutOfChain
	}
	tag := [tagBytes]byte(sealed[len(sealed)-tagBytes:])
	plain, err := r.cipher.Decrypt(sealed[:0], r.link, sealed)
	if err != nil {
		return chunk{}, errOutOfChain
	}
	r.advance(tag[:])
	count := int32(binary.BigEndian.Uint32(plain[1:]))
	if count < 0 {
		return chunk{}, errProtocol
	}
	return chunk{kind: kind(plain[0]), count: int(count), data: plain[headerBytes:]}, nil
}

var (
	errOutOfChain = errors.New("a message was lost, repeated or altered on the way")
	errProtocol   = errors.New("the other side broke the channel's rules")
)
