package ssh

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"

	gossh "golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"qalsh/events/identity"
)

// UnknownKeyError says that a host showed a key, and that none is known for it.
type UnknownKeyError struct {
	Host string
	key  gossh.PublicKey
}

// Fingerprint is the key's, as ssh shows it.
func (e *UnknownKeyError) Fingerprint() string { return gossh.FingerprintSHA256(e.key) }

func (e *UnknownKeyError) Error() string {
	return fmt.Sprintf("the host key of %s is not known: it is %s %s", e.Host, e.key.Type(), e.Fingerprint())
}

// Pin adds the key to a known_hosts file of qalsh's own.
func (e *UnknownKeyError) Pin(file string) error {
	pins, err := os.ReadFile(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return identity.WriteFile(file, fmt.Appendln(pins, knownhosts.Line([]string{e.Host}, e.key)))
}

// ErrKeyChanged says that a host showed a key other than the one that it should have.
var ErrKeyChanged = errors.New("the host's key is not the one expected")

// hostKeys is what is known of one host.
type hostKeys struct {
	name  string // HOST:PORT
	check gossh.HostKeyCallback
	plain []knownhosts.KnownKey
	// certified is set if some authority vouches for the host.
	certified bool
}

// anywhere stands for the peer's address, which package knownhosts parses and does not use.
var anywhere = &net.TCPAddr{IP: net.IPv4zero}

func loadHostKeys(h *hop, knownHosts, pins string) (*hostKeys, error) {
	files := []string{knownHosts}
	if knownHosts == "" {
		files = strings.Fields(h.get("userknownhostsfile") + " " + h.get("globalknownhostsfile"))
		for i := range files {
			files[i] = h.file(files[i])
		}
	}
	files = slices.DeleteFunc(append(files, pins), func(file string) bool {
		_, err := os.Stat(file)
		return errors.Is(err, fs.ErrNotExist)
	})
	k := &hostKeys{name: h.address()}
	if alias := h.get("hostkeyalias"); alias != "" {
		k.name = net.JoinHostPort(alias, "22")
	}
	var err error
	if k.check, err = knownhosts.New(files...); err != nil {
		return nil, err
	}
	// Asking about a key that no host has lists the known ones.
	nobody, err := gossh.NewPublicKey(make(ed25519.PublicKey, ed25519.PublicKeySize))
	if err != nil {
		return nil, err
	}
	if listed, ok := errors.AsType[*knownhosts.KeyError](k.check(k.name, anywhere, nobody)); ok {
		for _, known := range listed.Want {
			if isAuthority(known) {
				k.certified = true
			} else {
				k.plain = append(k.plain, known)
			}
		}
	}
	return k, nil
}

func isAuthority(known knownhosts.KnownKey) bool {
	content, _ := os.ReadFile(known.Filename) // it was read a moment ago
	lines := bytes.Split(content, []byte("\n"))
	return known.Line <= len(lines) && bytes.HasPrefix(bytes.TrimSpace(lines[known.Line-1]), []byte("@cert-authority"))
}

// prefer orders algorithms so that a host with several keys shows one that can be checked.
func (k *hostKeys) prefer(algorithms []string) []string {
	rank := func(algorithm string) int {
		certificate := strings.Contains(algorithm, "-cert-")
		switch {
		case certificate && k.certified:
			return 0
		case certificate:
			return 4
		case slices.ContainsFunc(k.plain, func(known knownhosts.KnownKey) bool { return known.Key.Type() == keyType(algorithm) }):
			return 1
		case algorithm == gossh.KeyAlgoED25519:
			return 2
		}
		return 3
	}
	return slices.SortedStableFunc(slices.Values(algorithms), func(a, b string) int { return rank(a) - rank(b) })
}

// keyType is the type of plain key behind a signature algorithm.
func keyType(algorithm string) string {
	if strings.HasPrefix(algorithm, "rsa-") {
		return gossh.KeyAlgoRSA
	}
	return strings.TrimSuffix(algorithm, "-cert-v01@openssh.com")
}

// verify accepts a certificate from a known authority, or a known key.
func (k *hostKeys) verify(key gossh.PublicKey) error {
	var certificateErr error
	if certificate, ok := key.(*gossh.Certificate); ok {
		if certificateErr = k.check(k.name, anywhere, key); certificateErr == nil {
			return nil
		}
		key = certificate.Key
	}
	err := k.check(k.name, anywhere, key)
	switch _, unlisted := errors.AsType[*knownhosts.KeyError](err); {
	case err == nil:
		return nil
	case !unlisted:
		return fmt.Errorf("%w: %w", ErrKeyChanged, err)
	case len(k.plain) > 0:
		return fmt.Errorf("%w: it has changed to %s, from the one at %s:%d. Someone may be intercepting the connection; "+
			"if the host was given a new key, put that on the line", ErrKeyChanged, gossh.FingerprintSHA256(key), k.plain[0].Filename, k.plain[0].Line)
	case k.certified && certificateErr != nil:
		return fmt.Errorf("%w: its certificate is not valid: %w", ErrKeyChanged, certificateErr)
	}
	return &UnknownKeyError{Host: knownhosts.Normalize(k.name), key: key}
}
