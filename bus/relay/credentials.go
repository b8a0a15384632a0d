package relay

import (
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"

	"github.com/nats-io/nats.go"

	"qalsh/bus"
	"qalsh/events/identity"
)

// EnvPrefix starts the names of the variables that hold a client's credentials.
const EnvPrefix = "QALSH_NATS_"

// Credentials are an outside cluster's own. A URL may also carry a user and password, or a token.
type Credentials struct {
	File           string // a .creds file or an NKey seed: $QALSH_NATS_CREDS
	User, Password string // $QALSH_NATS_USER, $QALSH_NATS_PASSWORD
	CA             string // PEM roots in place of the system's: $QALSH_NATS_CA
	Cert, Key      string // a client certificate: $QALSH_NATS_CERT, $QALSH_NATS_KEY
}

// OrEnv fills what is unset from the variables whose names start with prefix.
func (c Credentials) OrEnv(prefix string) Credentials {
	for name, field := range map[string]*string{
		"CREDS": &c.File, "USER": &c.User, "PASSWORD": &c.Password, "CA": &c.CA, "CERT": &c.Cert, "KEY": &c.Key,
	} {
		if *field == "" {
			*field = os.Getenv(prefix + name)
		}
	}
	return c
}

// Options reads the credentials' files, so that a bad one is reported before any connection is tried.
func (c Credentials) Options() ([]nats.Option, error) {
	options := []nats.Option{nats.UserInfo(c.User, c.Password)}
	if c.File != "" {
		content, err := os.ReadFile(c.File)
		option := nats.UserCredentials(c.File)
		if err == nil && !bytes.Contains(content, []byte("USER JWT")) {
			option, err = nats.NkeyOptionFromSeed(c.File)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot use %s as NATS credentials: %w", c.File, err)
		}
		options = append(options, option)
	}
	if c.CA != "" {
		options = append(options, nats.RootCAs(c.CA))
	}
	if c.Cert != "" || c.Key != "" {
		options = append(options, nats.ClientCert(c.Cert, c.Key))
	}
	for _, option := range options {
		if err := option(new(nats.Options)); err != nil {
			return nil, fmt.Errorf("cannot use the NATS credentials: %w", err)
		}
	}
	return options, nil
}

// Pin is what identity.Relay.Certificate holds for a certificate.
func Pin(certificate *x509.Certificate) identity.Key {
	return sha256.Sum256(certificate.RawSubjectPublicKeyInfo)
}

// RequirePin returns a tls.Config.VerifyConnection that takes only one key. Names and dates play no part.
func RequirePin(pin identity.Key) func(tls.ConnectionState) error {
	return func(state tls.ConnectionState) error {
		if len(state.PeerCertificates) == 0 || Pin(state.PeerCertificates[0]) != pin {
			return ErrCertificate
		}
		return nil
	}
}

// security says how a connection checks the relay, and proves itself.
func security(relay identity.Relay, login *identity.Secret, given Credentials) ([]nats.Option, error) {
	if relay.Outside {
		return given.OrEnv(EnvPrefix).Options()
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if !relay.Certificate.IsZero() {
		config.MinVersion = tls.VersionTLS13
		config.InsecureSkipVerify, config.VerifyConnection = true, RequirePin(relay.Certificate)
	}
	return []nats.Option{nats.Secure(config), bus.LogIn(login)}, nil
}
