package bus

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"log/slog"
	"math"
	"net"
	"strconv"

	"github.com/nats-io/nats-server/v2/server"
)

// accounts is configuration text because there is no other way to give an
// account JetStream before the server starts, which a cluster's recovery needs.
const accounts = "accounts {" + StoreAccount + " {jetstream: enabled}, " + CallsAccount + " {}}"

// Embed locks a store and starts a server on it, with the two accounts and the
// door. configure adds its name, listeners and limits, once the store is locked.
// Logins wait for SetServing.
func Embed(storeDir string, admit Admit, log *slog.Logger, configure func(*server.Options) error) (*Server, error) {
	lock, err := LockStore(storeDir)
	if err != nil {
		return nil, err
	}
	s := &Server{storeDir: storeDir, log: &natsLog{to: cmp.Or(log, slog.New(slog.DiscardHandler))}, lock: lock, door: newDoor(admit, rand.Text())}
	if err := s.start(configure); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) start(configure func(*server.Options) error) (err error) {
	options := &server.Options{
		NoSigs: true,

		JetStream:  true,
		StoreDir:   s.storeDir,
		SyncAlways: true,
		// The default is a share of what is free at start-up. The journal keeps its own reserve.
		JetStreamMaxStore: math.MaxInt64 / 2,

		CustomClientAuthentication: s.door,
		AlwaysEnableNonce:          true,
		AuthTimeout:                LoginTimeout.Seconds(),
		WriteTimeout:               server.WriteTimeoutPolicyRetry, // a slow link is kept while it takes anything at all
	}
	if err := options.ProcessConfigString(accounts); err != nil {
		return fmt.Errorf("cannot set up NATS: %w", err)
	}
	if err := configure(options); err != nil {
		return err
	}
	if s.nats, err = server.NewServer(options); err != nil {
		return fmt.Errorf("cannot set up NATS: %w", err)
	}
	if err := s.door.attach(s.nats); err != nil {
		return err
	}
	s.nats.SetLogger(s.log, false, false)
	s.nats.Start()
	switch fatal := s.Fatal(); {
	case fatal == nil:
		return nil
	case s.nats.JetStreamEnabled(): // the listeners are all that come after
		return fmt.Errorf("cannot listen (%w): choose another address with --listen", fatal)
	default:
		return fmt.Errorf("cannot open the store %s: %w", s.storeDir, fatal)
	}
}

// ListenAddress reads HOST:PORT into the form that a server's options take. Port 0 picks a free one.
func ListenAddress(address string) (host string, port int, err error) {
	host, digits, splitErr := net.SplitHostPort(address)
	number, parseErr := strconv.ParseUint(digits, 10, 16)
	switch {
	case splitErr != nil || parseErr != nil:
		return "", 0, fmt.Errorf("cannot listen on %q: write the address as HOST:PORT, such as 127.0.0.1:8830", address)
	case number == 0:
		return host, server.RANDOM_PORT, nil
	}
	return host, int(number), nil
}

// NATS is the embedded server itself, for the packages of the bus.
func (s *Server) NATS() *server.Server { return s.nats }
