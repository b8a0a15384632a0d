package receipt

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"unicode"

	"golang.org/x/mod/sumdb/note"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/text"
)

// From c2sp.org/tlog-cosignature: a key's type byte, and the size of the time before a signature.
const (
	cosignatureV1  = 0x04
	timestampBytes = 8
)

// Witness is the public key of one who cosigns checkpoints. It is a note.Verifier.
type Witness struct {
	name string
	key  identity.Key
}

// WitnessKey returns the C2SP verifier key of a witness.
func WitnessKey(name string, key identity.Key) (vkey string) { return Witness{name, key}.String() }

// ParseWitness reads a verifier key, which has only one spelling.
func ParseWitness(vkey string) (Witness, error) {
	name, rest, _ := strings.Cut(vkey, "+")
	_, encoded, _ := strings.Cut(rest, "+")
	typed, err := base64.StdEncoding.DecodeString(encoded)
	switch {
	case err != nil || len(typed) == 0 || !isName(name) || strings.ContainsFunc(name, unicode.IsSpace):
		return Witness{}, errors.New("a witness's key has the form NAME+HASH+BASE64, as the witness publishes it")
	case typed[0] != cosignatureV1 || len(typed) != 1+ed25519.PublicKeySize:
		return Witness{}, errors.New("this is not an Ed25519 cosignature key (type 4, whose base64 starts with B): use the one that the witness publishes")
	}
	w := Witness{name, identity.Key(typed[1:])}
	if w.String() != vkey {
		return Witness{}, errors.New("the witness's key does not agree with its own hash: copy it again")
	}
	return w, nil
}

func (w Witness) typedKey() []byte { return append([]byte{cosignatureV1}, w.key[:]...) }

func (w Witness) String() string {
	return fmt.Sprintf("%s+%08x+%s", w.name, w.KeyHash(), base64.StdEncoding.EncodeToString(w.typedKey()))
}

// Name is the one on the witness's signature lines.
func (w Witness) Name() string { return w.name }

// KeyHash tells keys of one name apart.
func (w Witness) KeyHash() uint32 {
	sum := sha256.Sum256(append([]byte(w.name+"\n"), w.typedKey()...))
	return binary.BigEndian.Uint32(sum[:])
}

// Verify reports whether signature, with the time that begins it, is this witness's for a checkpoint's text.
func (w Witness) Verify(body, signature []byte) bool {
	return len(signature) == timestampBytes+ed25519.SignatureSize &&
		w.key.Verify(cosigned(binary.BigEndian.Uint64(signature), string(body)), signature[timestampBytes:])
}

func cosigned(seconds uint64, body string) []byte {
	return fmt.Appendf(nil, "cosignature/v1\ntime %d\n%s", seconds, body)
}

// Cosigned returns the signature line, with its newline, by which the witness cosigned a checkpoint.
func (w Witness) Cosigned(checkpoint string) (line string, err error) {
	opened, err := note.Open([]byte(checkpoint), note.VerifierList(w))
	if err != nil {
		return "", fmt.Errorf("the checkpoint has no valid cosignature by %s+%08x", w.name, w.KeyHash())
	}
	return signatureLine(w.name, opened.Sigs[0].Base64), nil
}

// Cosign returns a line, with its newline, to append to a checkpoint. The witness
// must have opened the checkpoint, and checked that it extends the last one that it cosigned.
func Cosign(witness *identity.Secret, name, checkpoint string, at events.Time) (line string) {
	body, _, _ := strings.Cut(checkpoint, "\n\n")
	seconds := uint64(at.Std().Unix())
	signature := binary.BigEndian.AppendUint32(nil, Witness{name, witness.SignKey()}.KeyHash())
	signature = binary.BigEndian.AppendUint64(signature, seconds)
	signature = append(signature, witness.Sign(cosigned(seconds, body+"\n"))...)
	return signatureLine(name, base64.StdEncoding.EncodeToString(signature))
}

func signatureLine(name, signature string) string { return "— " + name + " " + signature + "\n" }

// isName reports whether an anchor's name is safe to show as it is.
func isName(name string) bool {
	return name != "" && len(name) <= MaxNameBytes && text.Visible(name) == name
}
