package channel

import (
	"bytes"
	"crypto/ecdh"
	"crypto/mlkem"
	"errors"
	"fmt"
	"io"

	"github.com/flynn/noise"

	"qalsh/bus"
	"qalsh/events/identity"
)

// A hello is the version, then the first message of Noise IKpsk2, whose payload
// is a fresh ML-KEM-768 key. The answer is a verdict and, if that is agreed,
// the encapsulation, whose secret is the psk, and the second message.
const (
	version  = 1
	keyBytes = len(identity.Key{})

	helloBytes  = 1 + keyBytes + (keyBytes + tagBytes) + (mlkem.EncapsulationKeySize768 + tagBytes)
	answerBytes = 1 + mlkem.CiphertextSize768 + keyBytes + tagBytes
)

// The verdicts. Only the first can be authenticated, so the others are mere diagnoses.
const (
	agreed byte = iota
	unreadable
	busy
	otherVersion
)

// x25519 is Noise's DH function on keys that are already parsed. The library's
// own derives the public key again for each DH, which doubles a handshake's cost.
type x25519 struct{ static, ephemeral *ecdh.PrivateKey }

func pairOf(key *ecdh.PrivateKey) noise.DHKey {
	return noise.DHKey{Private: key.Bytes(), Public: key.PublicKey().Bytes()}
}

func (x *x25519) DHLen() int     { return noise.DH25519.DHLen() }
func (x *x25519) DHName() string { return noise.DH25519.DHName() }

func (x *x25519) GenerateKeypair(random io.Reader) (pair noise.DHKey, err error) {
	if x.ephemeral, err = ecdh.X25519().GenerateKey(random); err != nil {
		return pair, err
	}
	return pairOf(x.ephemeral), nil
}

func (x *x25519) DH(private, public []byte) ([]byte, error) {
	peer, err := ecdh.X25519().NewPublicKey(public)
	if err != nil {
		return nil, err
	}
	if bytes.Equal(private, x.static.Bytes()) {
		return x.static.ECDH(peer)
	}
	return x.ephemeral.ECDH(peer)
}

// startNoise binds the handshake to its route, so a hello serves under no other
// login key. The device's key is nil on the device.
func startNoise(self *ecdh.PrivateKey, route bus.Route, device []byte) (*noise.HandshakeState, error) {
	return noise.NewHandshakeState(noise.Config{
		CipherSuite: noise.NewCipherSuite(&x25519{static: self}, noise.CipherAESGCM, noise.HashSHA256),
		Pattern:     noise.HandshakeIK, PresharedKeyPlacement: 2,
		Prologue:  []byte("qalsh v1 channel\x00" + route.Subject(bus.Hello)),
		Initiator: device != nil, StaticKeypair: pairOf(self), PeerStatic: device,
	})
}

// opening is the caller's side of a handshake.
type opening struct {
	route bus.Route
	hello []byte
	noise *noise.HandshakeState
	kem   *mlkem.DecapsulationKey768
}

func newOpening(self, login *identity.Secret, device identity.Public, id string) (o *opening, err error) {
	o = &opening{}
	if o.kem, err = mlkem.GenerateKey768(); err != nil {
		return nil, err
	}
	static := self.ExchangeKey() // before the login key, which the connecting goroutine is deriving
	o.route = bus.NewRoute(device.Sign, login.LoginKey(), id)
	if o.noise, err = startNoise(static, o.route, device.Exchange[:]); err != nil {
		return nil, err
	}
	o.hello, _, _, err = o.noise.WriteMessage(append(make([]byte, 0, helloBytes), version), o.kem.EncapsulationKey().Bytes())
	return o, err
}

// finish reads the device's answer.
func (o *opening) finish(answer []byte) (out, in *ratchet, err error) {
	switch {
	case bytes.Equal(answer, []byte{unreadable}):
		return nil, nil, fmt.Errorf("%w: it cannot read what is sealed to that key", ErrKeyMismatch)
	case bytes.Equal(answer, []byte{busy}):
		return nil, nil, fmt.Errorf("%w: it has too many conversations open (%d for each key): try again shortly", ErrUnreachable, MaxConversationsPerKey)
	case len(answer) != answerBytes || answer[0] != agreed:
		return nil, nil, fmt.Errorf("%w: it does not speak version %d of the channel: run the same qalsh on both sides", ErrUnreachable, version)
	}
	encapsulation, message := answer[1:1+mlkem.CiphertextSize768], answer[1+mlkem.CiphertextSize768:]
	psk, err := o.kem.Decapsulate(encapsulation)
	if err != nil {
		return nil, nil, err
	}
	if err := o.noise.SetPresharedKey(psk); err != nil {
		return nil, nil, err
	}
	_, up, down, err := o.noise.ReadMessage(nil, message)
	if err != nil {
		return nil, nil, fmt.Errorf("%w: its answer does not prove that it holds that key", ErrKeyMismatch)
	}
	return newRatchet(up, o.noise), newRatchet(down, o.noise), nil
}

// agreement is the device's side of a handshake.
type agreement struct {
	answer  []byte
	caller  identity.Key
	out, in *ratchet
}

func agree(self *identity.Secret, route bus.Route, hello []byte) (*agreement, error) {
	if len(hello) != helloBytes {
		return nil, errors.New("the hello has the wrong length")
	}
	state, err := startNoise(self.ExchangeKey(), route, nil)
	if err != nil {
		return nil, err
	}
	payload, _, _, err := state.ReadMessage(nil, hello[1:])
	if err != nil {
		return nil, err
	}
	kem, err := mlkem.NewEncapsulationKey768(payload)
	if err != nil {
		return nil, err
	}
	psk, encapsulation := kem.Encapsulate()
	if err := state.SetPresharedKey(psk); err != nil {
		return nil, err
	}
	answer, up, down, err := state.WriteMessage(append([]byte{agreed}, encapsulation...), nil)
	if err != nil {
		return nil, err
	}
	return &agreement{answer, identity.Key(state.PeerStatic()), newRatchet(down, state), newRatchet(up, state)}, nil
}
