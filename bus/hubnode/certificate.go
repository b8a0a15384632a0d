package hubnode

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"math/big"
	"sync"
	"time"

	"qalsh/bus/relay"
	"qalsh/events/identity"
)

// The two keys are apart, so that a client's side of TLS is no way into the cluster.
const (
	clientsPurpose = "hub tls for clients"
	routesPurpose  = "hub tls for routes"
)

// rereadAfter is how soon a renewed certificate file is noticed.
const rereadAfter = time.Minute

// Certificate is the pin of the self-signed certificate that a hub's nodes present.
func Certificate(secret *identity.Secret) identity.Key {
	return relay.Pin(selfSigned(secret, clientsPurpose).Leaf)
}

// selfSigned is the same on every node. Peers pin its key, so it needs no name and does not expire.
func selfSigned(secret *identity.Secret, purpose string) tls.Certificate {
	seed := secret.Derive(purpose)
	key := ed25519.NewKeyFromSeed(seed[:])
	template := &x509.Certificate{
		SerialNumber: big.NewInt(1), Subject: pkix.Name{CommonName: "qalsh hub"}, KeyUsage: x509.KeyUsageDigitalSignature,
		NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC), // RFC 5280's "never"
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		panic(err) // only a fault in the template could cause it
	}
	leaf, err := x509.ParseCertificate(der)
	if err != nil {
		panic(err)
	}
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}
}

// routesTLS makes each end of a route prove that it has the hub's secret.
func routesTLS(secret *identity.Secret) *tls.Config {
	certificate := selfSigned(secret, routesPurpose)
	return &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{certificate}, SessionTicketsDisabled: true,
		ClientAuth: tls.RequireAnyClientCert, InsecureSkipVerify: true, VerifyConnection: relay.RequirePin(relay.Pin(certificate.Leaf)),
	}
}

func (config *Config) clientsTLS() (*tls.Config, error) {
	if config.CertFile == "" && config.KeyFile == "" {
		return &tls.Config{
			MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true,
			Certificates: []tls.Certificate{selfSigned(config.Secret, clientsPurpose)},
		}, nil
	}
	first, err := tls.LoadX509KeyPair(config.CertFile, config.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("cannot use --tls-cert %q with --tls-key %q: %w", config.CertFile, config.KeyFile, err)
	}
	var mu sync.Mutex
	current, read := &first, time.Now()
	return &tls.Config{
		MinVersion: tls.VersionTLS12, SessionTicketsDisabled: true,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			mu.Lock()
			defer mu.Unlock()
			if time.Since(read) > rereadAfter {
				read = time.Now()
				if renewed, err := tls.LoadX509KeyPair(config.CertFile, config.KeyFile); err != nil {
					config.Log.Warn("keeping the certificate that was loaded before", "error", err)
				} else {
					current = &renewed
				}
			}
			return current, nil
		},
	}, nil
}
