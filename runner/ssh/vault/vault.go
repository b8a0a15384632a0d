// Package vault keeps a device's SSH passwords and private keys, each
// encrypted with age under the device's key or a passphrase.
package vault

import (
	"bytes"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"filippo.io/age"
	"golang.org/x/crypto/ssh"

	"qalsh/events/identity"
)

const (
	// MaxSecretBytes bounds a password, a passphrase or a key file.
	MaxSecretBytes = 64 << 10
	// The device's key has 256 random bits, so stretching it would add nothing.
	deviceKeyWork = 1
	extension     = ".json"
)

// Kind says what a secret is.
type Kind string

// The kinds.
const (
	Password Kind = "password"
	Key      Kind = "key"
)

// Entry is what may be shown of a secret.
type Entry struct {
	Name string `json:"name"`
	Kind Kind   `json:"kind"`
	// For is the jump host that a password is for, or "" for the destination.
	For         string `json:"for,omitempty"`
	Fingerprint string `json:"fingerprint,omitempty"`
	// Certificate is a file that is read at each login, if it is there, since certificates are renewed.
	Certificate string `json:"certificate,omitempty"`
	// Locked is set if it is under a passphrase and not the device's key.
	Locked bool `json:"locked"`
}

// Secret is an entry and its value, which no format verb or encoder can reach.
type Secret struct {
	Entry
	value func() []byte
}

// Reveal returns the password, or the private key in PEM.
func (s Secret) Reveal() []byte { return s.value() }

// NewPassword makes a secret of a password. host is the jump host that it is for, or "".
func NewPassword(name, host string, password []byte) (Secret, error) {
	if len(password) == 0 {
		return Secret{}, errors.New("the password is empty")
	}
	return Secret{Entry{Name: name, Kind: Password, For: host}, func() []byte { return password }}, nil
}

// NewKey makes a secret of a private key file's content. It calls passphrase only if the key has one.
func NewKey(name string, content []byte, passphrase func() ([]byte, error)) (Secret, error) {
	private, err := ssh.ParseRawPrivateKey(content)
	if _, encrypted := errors.AsType[*ssh.PassphraseMissingError](err); encrypted {
		phrase, askErr := passphrase()
		if askErr != nil {
			return Secret{}, askErr
		}
		if private, err = ssh.ParseRawPrivateKeyWithPassphrase(content, phrase); err != nil {
			return Secret{}, errors.New("that passphrase does not open the key")
		}
	}
	if err != nil { // its text could quote the file
		return Secret{}, errors.New("it is not an Ed25519, ECDSA or RSA private key in OpenSSH or PEM form; a key on a security token works through the agent")
	}
	signer, signerErr := ssh.NewSignerFromKey(private)
	block, err := ssh.MarshalPrivateKey(private, "")
	if err := errors.Join(signerErr, err); err != nil {
		return Secret{}, err
	}
	entry := Entry{Name: name, Kind: Key, Fingerprint: ssh.FingerprintSHA256(signer.PublicKey())}
	return Secret{entry, func() []byte { return pem.EncodeToMemory(block) }}, nil
}

// stored is an entry's file. Sealed is an age file.
type stored struct {
	Entry
	Sealed []byte `json:"age"`
}

// Vault is a folder of secrets. It is safe for concurrent use.
type Vault struct {
	dir, deviceKey string

	mu         sync.Mutex
	passphrase string
	opened     map[string][]byte // by what they were sealed as, since a passphrase takes a second to try
}

// Open returns a device's vault, whose folder need not exist yet.
func Open(dir string, device *identity.Secret) *Vault {
	return &Vault{dir: dir, deviceKey: device.Derive("vault").String(), opened: map[string][]byte{}}
}

// Unlock gives the vault its passphrase, and fails if that does not open what is locked.
func (v *Vault) Unlock(passphrase []byte) error {
	if len(passphrase) == 0 {
		return errors.New("the vault's passphrase is empty")
	}
	v.mu.Lock()
	v.passphrase = string(passphrase)
	v.mu.Unlock()
	_, err := v.Secrets()
	return err
}

// Add stores a secret, in place of any of that name. One that is Locked needs Unlock first.
func (v *Vault) Add(secret Secret) error {
	path, err := v.path(secret.Name)
	if err != nil {
		return err
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	recipient, err := age.NewScryptRecipient(v.keyFor(secret.Entry))
	if err != nil {
		return err
	}
	if !secret.Locked {
		recipient.SetWorkFactor(deviceKeyWork)
	}
	var sealed bytes.Buffer
	writer, err := age.Encrypt(&sealed, recipient)
	if err != nil {
		return err
	}
	_, err = writer.Write(secret.Reveal())
	if err := errors.Join(err, writer.Close(), os.MkdirAll(v.dir, 0o700)); err != nil {
		return err
	}
	v.opened[sealed.String()] = secret.Reveal()
	return identity.WriteJSON(path, &stored{secret.Entry, sealed.Bytes()})
}

// Remove deletes a secret.
func (v *Vault) Remove(name string) error {
	path, err := v.path(name)
	if err != nil {
		return err
	}
	if err = os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("the vault holds nothing named %s: see `qalsh vault list`", name)
	}
	return err
}

// List returns the entries, by name. It needs no passphrase.
func (v *Vault) List() ([]Entry, error) {
	all, err := v.read()
	entries := make([]Entry, len(all))
	for i := range all {
		entries[i] = all[i].Entry
	}
	return entries, err
}

// Secrets opens all that the vault now holds.
func (v *Vault) Secrets() ([]Secret, error) {
	all, err := v.read()
	if err != nil {
		return nil, err
	}
	secrets := make([]Secret, len(all))
	for i, s := range all {
		value, err := v.open(s)
		if err != nil {
			return nil, err
		}
		secrets[i] = Secret{s.Entry, func() []byte { return value }}
	}
	return secrets, nil
}

func (v *Vault) open(s *stored) ([]byte, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if value, ok := v.opened[string(s.Sealed)]; ok {
		return value, nil
	}
	key, err := age.NewScryptIdentity(v.keyFor(s.Entry))
	if err != nil {
		return nil, fmt.Errorf("the vault's %s is under a passphrase: restart the daemon and give it", s.Name)
	}
	reader, err := age.Decrypt(bytes.NewReader(s.Sealed), key)
	if _, wrong := errors.AsType[*age.NoIdentityMatchError](err); wrong && s.Locked {
		return nil, fmt.Errorf("that passphrase does not open the vault's %s", s.Name)
	}
	var value []byte
	if err == nil {
		value, err = io.ReadAll(reader)
	}
	if err != nil {
		return nil, fmt.Errorf("the vault's %s is damaged, or is another device's: add it again", s.Name)
	}
	v.opened[string(s.Sealed)] = value
	return value, nil
}

func (v *Vault) keyFor(entry Entry) string {
	if entry.Locked {
		return v.passphrase
	}
	return v.deviceKey
}

func (v *Vault) read() ([]*stored, error) {
	files, err := os.ReadDir(v.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var all []*stored
	for _, file := range files {
		if strings.HasSuffix(file.Name(), extension) {
			s, err := identity.ReadJSON[stored](filepath.Join(v.dir, file.Name()), identity.OwnerOnly)
			if err != nil {
				return nil, err
			}
			all = append(all, s)
		}
	}
	return all, nil
}

func (v *Vault) path(name string) (string, error) {
	if identity.CheckName(identity.Device, name) != nil { // the name is not repeated, in case it is a secret given by mistake
		return "", errors.New("a vault entry is named as a device is, in a few letters, digits and dashes")
	}
	return filepath.Join(v.dir, name+extension), nil
}
