package ssh

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"

	gossh "golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"

	"qalsh/events/text"
	"qalsh/runner/ssh/vault"
)

// LoginError says that a host, whose key was right, took none of the credentials.
type LoginError struct {
	// Jump is the jump host that refused, or "" for the destination.
	Jump string
	// LockedKeys are the configuration's key files that have a passphrase and were not tried.
	LockedKeys []string
	// TakesPassword is set if the host asked for one.
	TakesPassword bool

	host  string
	tried []string
}

func (e *LoginError) Error() string {
	return fmt.Sprintf("%s refused the login (%s); its operator can store a key or a password with `qalsh vault add`", e.host, strings.Join(e.tried, "; "))
}

// credentials are what one login may use. The agent signs here, and is never forwarded.
type credentials struct {
	methods []gossh.AuthMethod
	agent   net.Conn
	// failure is what to report if none is accepted.
	failure LoginError
}

func gather(h *hop, isDestination bool, secrets []vault.Secret) (*credentials, error) {
	c := &credentials{failure: LoginError{host: h.String()}}
	if !isDestination {
		c.failure.Jump = h.alias
	}
	var password *vault.Secret
	for _, secret := range secrets {
		if secret.Kind == vault.Password && h.takes(secret.Entry, isDestination) {
			password = &secret
		}
	}
	signers, err := c.signers(h, secrets)
	if err != nil {
		return nil, err
	}
	c.note("keys offered: %d", len(signers))
	reveal := func() (string, error) {
		if c.failure.TakesPassword = true; password == nil {
			return "", errors.New("no password")
		}
		c.note("the vault's password was tried")
		return string(password.Reveal()), nil
	}
	order := "publickey,password,keyboard-interactive"
	if preferred := h.get("preferredauthentications"); preferred != "" {
		order = preferred
	}
	for method := range strings.SplitSeq(order, ",") {
		switch {
		case method == "publickey" && h.allows("pubkeyauthentication"):
			c.methods = append(c.methods, gossh.PublicKeys(signers...))
		case method == "password" && h.allows("passwordauthentication"):
			c.methods = append(c.methods, gossh.PasswordCallback(reveal))
		case method == "keyboard-interactive" && h.allows("kbdinteractiveauthentication"):
			c.methods = append(c.methods, gossh.KeyboardInteractive(answerOnce(reveal)))
		default:
			c.note("%s is switched off in ssh_config, or not supported", text.Quote(method))
		}
	}
	return c, nil
}

// takes reports whether a password is for the hop. A jump host's is never the destination's, which may share its name.
func (h *hop) takes(password vault.Entry, isDestination bool) bool {
	if isDestination {
		return password.For == ""
	}
	return password.For == h.alias || password.For == h.get("hostname")
}

// answerOnce gives the password to the first hidden prompt, and to no other.
func answerOnce(password func() (string, error)) gossh.KeyboardInteractiveChallenge {
	answered := false
	return func(_, _ string, questions []string, echoed []bool) ([]string, error) {
		if len(questions) == 0 {
			return nil, nil
		}
		if answered || len(questions) > 1 || echoed[0] {
			return nil, errors.New("the host asks for more than a password")
		}
		answered = true
		answer, err := password()
		return []string{answer}, err
	}
}

// signers returns the vault's keys, the agent's and the configuration's, each after its certificates.
func (c *credentials) signers(h *hop, secrets []vault.Secret) ([]gossh.Signer, error) {
	var stored, inFiles []gossh.Signer
	var certificates, named []gossh.PublicKey
	for _, file := range h.settings["certificatefile"] {
		certificates = appendPublic(certificates, h.file(file))
	}
	for _, secret := range secrets {
		if secret.Kind == vault.Key {
			signer, err := gossh.ParsePrivateKey(secret.Reveal())
			if err != nil {
				return nil, fmt.Errorf("the vault's %s is not a key: add it again", secret.Name)
			}
			stored, certificates = append(stored, signer), appendPublic(certificates, secret.Certificate)
		}
	}
	for _, file := range h.settings["identityfile"] {
		file = h.file(file)
		certificates, named = appendPublic(certificates, file+"-cert.pub"), appendPublic(appendPublic(named, file), file+".pub")
		content, err := os.ReadFile(file)
		if errors.Is(err, fs.ErrNotExist) || strings.HasSuffix(file, ".pub") {
			continue
		}
		signer, err := gossh.ParsePrivateKey(content)
		if locked, ok := errors.AsType[*gossh.PassphraseMissingError](err); ok {
			if c.failure.LockedKeys = append(c.failure.LockedKeys, file); locked.PublicKey != nil {
				named = append(named, locked.PublicKey)
			}
			c.note("%s has a passphrase", text.Quote(file))
		} else if err != nil {
			c.note("%s is unreadable, or a kind of key that works only through the agent", text.Quote(file))
		} else {
			inFiles = append(inFiles, signer)
		}
	}
	// A host allows few attempts, so the keys that were named for it go before the rest of the agent's.
	var wanted, others []gossh.Signer
	for _, signer := range c.agentSigners(h) {
		if slices.ContainsFunc(named, func(key gossh.PublicKey) bool { return sameKey(key, plainKey(signer.PublicKey())) }) {
			wanted = append(wanted, signer)
		} else if h.get("identitiesonly") != "yes" {
			others = append(others, signer)
		}
	}
	return withCertificates(slices.Concat(stored, wanted, inFiles, others), certificates), nil
}

func withCertificates(signers []gossh.Signer, certificates []gossh.PublicKey) (all []gossh.Signer) {
	add := func(signer gossh.Signer) {
		if !slices.ContainsFunc(all, func(other gossh.Signer) bool { return sameKey(other.PublicKey(), signer.PublicKey()) }) {
			all = append(all, signer)
		}
	}
	for _, signer := range signers {
		for _, key := range certificates {
			if certificate, ok := key.(*gossh.Certificate); ok {
				if certified, err := gossh.NewCertSigner(certificate, signer); err == nil { // or it is another key's
					add(certified)
				}
			}
		}
		add(signer)
	}
	return all
}

func (c *credentials) agentSigners(h *hop) []gossh.Signer {
	socket := os.Getenv("SSH_AUTH_SOCK")
	if chosen := h.settings["identityagent"]; len(chosen) > 0 && chosen[0] != "SSH_AUTH_SOCK" {
		socket = h.file(h.get("identityagent"))
	}
	if socket == "" {
		return nil
	}
	var signers []gossh.Signer
	var err error
	if c.agent, err = net.Dial("unix", socket); err == nil {
		_ = c.agent.SetDeadline(h.deadline()) // it fails only if the socket is closed
		signers, err = agent.NewClient(c.agent).Signers()
	}
	if err != nil {
		c.note("the agent at %s does not answer", text.Quote(socket))
	}
	return signers
}

func (c *credentials) note(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(c.failure.tried, note) {
		c.failure.tried = append(c.failure.tried, note)
	}
}

func (c *credentials) close() {
	if c.agent != nil {
		c.agent.Close()
	}
}

// appendPublic adds the public key or certificate in a file, if it holds one.
func appendPublic(keys []gossh.PublicKey, file string) []gossh.PublicKey {
	content, _ := os.ReadFile(file) // most of these files do not exist
	if key, _, _, _, err := gossh.ParseAuthorizedKey(content); err == nil {
		return append(keys, key)
	}
	return keys
}

func sameKey(a, b gossh.PublicKey) bool { return bytes.Equal(a.Marshal(), b.Marshal()) }

// plainKey is the key within a certificate, or else the key itself.
func plainKey(key gossh.PublicKey) gossh.PublicKey {
	if parsed, err := gossh.ParsePublicKey(key.Marshal()); err == nil { // an agent's keys come unparsed
		if certificate, ok := parsed.(*gossh.Certificate); ok {
			return certificate.Key
		}
	}
	return key
}
