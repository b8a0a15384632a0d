// Package bus is the NATS server that a device embeds. It has two accounts
// that share nothing: one for JetStream, which only this process joins, and one
// in which each admitted caller can reach the device and nobody else.
package bus

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"qalsh/events/identity"
)

// Limits on connections.
const (
	// MaxConnectionsPerKey bounds the connections of one login key.
	MaxConnectionsPerKey = 128
	// MaxConnections bounds them all, so that the store never lacks a file descriptor.
	MaxConnections = 4096
	// LoginTimeout is how long a connection may take to log in.
	LoginTimeout = 5 * time.Second

	maxUnreadBytes = 32 << 20 // a connection that falls further behind is dropped
	pingInterval   = 10 * time.Second
	rejoinWait     = 50 * time.Millisecond
)

// The accounts. The first is also a folder's name in the store.
const (
	storeAccount = "store"
	callsAccount = "calls"
)

// Config says where a server keeps its streams and who may reach it.
type Config struct {
	StoreDir string
	// Device is the device's signing key.
	Device identity.Key
	// Admit is asked at each login, from any goroutine, once the key has proved
	// itself and the device is serving. Nil admits nobody.
	Admit func(login identity.Key) bool
	Log   *slog.Logger
	// Listen is HOST:PORT, where port 0 picks a free one. "" opens no TCP port.
	Listen string
	// Socket is the path, of any length, of a Unix socket for this user alone, or "".
	Socket string
}

// Server is a running NATS server with JetStream.
type Server struct {
	config Config
	nats   *server.Server
	lock   *os.File
	door   *door
	socket *socket
	closed sync.Once
}

// Start locks the store, recovers its streams and listens. A login waits until
// channel.Serve has been called, so a device that is starting refuses nobody.
func Start(config Config) (*Server, error) {
	if config.Log == nil {
		config.Log = slog.New(slog.DiscardHandler)
	}
	lock, err := lockStore(config.StoreDir)
	if err != nil {
		return nil, err
	}
	s := &Server{config: config, lock: lock, door: newDoor(config, rand.Text())}
	if err := s.start(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) start() error {
	options, err := s.options()
	if err != nil {
		return err
	}
	if s.nats, err = server.NewServer(options); err != nil {
		return fmt.Errorf("cannot set up NATS: %w", err)
	}
	if err := s.door.attach(s.nats); err != nil {
		return err
	}
	log := &natsLog{to: s.config.Log}
	s.nats.SetLogger(log, false, false)
	s.nats.Start()
	if fatal := log.fatal.Load(); fatal != nil {
		if s.nats.JetStreamEnabled() { // the listener is all that comes after
			return fmt.Errorf("cannot listen on %s (%s): choose another address with --listen", s.config.Listen, *fatal)
		}
		return fmt.Errorf("cannot open the store %s: %s", s.config.StoreDir, *fatal)
	}
	if err := s.door.store.EnableJetStream(nil, nil); err != nil {
		return fmt.Errorf("cannot open the store %s: %w", s.config.StoreDir, err)
	}
	if s.config.Socket != "" {
		s.socket, err = listenSocket(s.config.Socket, s.Pipe)
	}
	return err
}

func (s *Server) options() (*server.Options, error) {
	options := &server.Options{
		ServerName: NamePrefix + s.config.Device.Fingerprint(),
		NoSigs:     true,
		DontListen: s.config.Listen == "",

		JetStream:  true,
		StoreDir:   s.config.StoreDir,
		SyncAlways: true,
		// The default is a share of what is free at start-up. The journal keeps its own reserve.
		JetStreamMaxStore: math.MaxInt64 / 2,

		Accounts:                   []*server.Account{server.NewAccount(storeAccount), server.NewAccount(callsAccount)},
		CustomClientAuthentication: s.door,
		AlwaysEnableNonce:          true,
		AuthTimeout:                LoginTimeout.Seconds(),

		MaxConn:      MaxConnections,
		MaxSubs:      MaxConnections + 1, // the device has one for each conversation, and one for hellos
		MaxPending:   maxUnreadBytes,
		PingInterval: pingInterval,
		WriteTimeout: server.WriteTimeoutPolicyRetry, // a slow link is kept while it takes anything at all
	}
	if options.DontListen {
		return options, nil
	}
	host, digits, splitErr := net.SplitHostPort(s.config.Listen)
	port, parseErr := strconv.ParseUint(digits, 10, 16)
	if errors.Join(splitErr, parseErr) != nil {
		return nil, fmt.Errorf("cannot listen on %q: write the address as HOST:PORT, such as 127.0.0.1:8830", s.config.Listen)
	}
	options.Host, options.Port = host, int(port)
	if port == 0 {
		options.Port = server.RANDOM_PORT
	}
	return options, nil
}

// Addr is the TCP address that the server listens on, or "".
func (s *Server) Addr() string {
	if addr := s.nats.Addr(); addr != nil {
		return addr.String()
	}
	return ""
}

// StoreDir is the folder that holds the streams.
func (s *Server) StoreDir() string { return s.config.StoreDir }

// Pipe returns a connection from within this process. It must log in like any other.
func (s *Server) Pipe() (net.Conn, error) { return s.nats.InProcessConn() }

// JoinStore connects this process to the account that holds JetStream.
func (s *Server) JoinStore() (*nats.Conn, error) { return s.join(storeAccount) }

// JoinCalls connects this process, as the device, to the callers' account.
func (s *Server) JoinCalls() (*nats.Conn, error) { return s.join(callsAccount) }

func (s *Server) join(account string) (*nats.Conn, error) {
	return nats.Connect("", nats.InProcessServer(s.nats), nats.UserInfo(account, s.door.password),
		nats.Timeout(LoginTimeout), nats.MaxReconnects(-1), nats.ReconnectWait(rejoinWait), WriteThrough(),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			s.config.Log.Debug("nats client", "account", account, "error", err)
		}))
}

// WriteThrough makes a publish write at once, and not by way of another goroutine.
func WriteThrough() nats.Option { return nats.WriteBufferSize(1) }

// SetServing says whether the device is there to answer callers. Once it has
// been and no longer is, new connections are dropped.
func (s *Server) SetServing(serving bool) { s.door.setServing(serving) }

// Disconnect drops a login key's connections. Admit must already refuse it.
func (s *Server) Disconnect(login identity.Key) { s.door.disconnect(login) }

// Close stops the server and frees the store. Close journals and listeners first.
func (s *Server) Close() {
	s.closed.Do(func() {
		s.door.setServing(false)
		if s.socket != nil {
			s.socket.stopListening()
		}
		if s.nats != nil {
			s.nats.Shutdown()
			s.nats.WaitForShutdown()
		}
		if s.socket != nil {
			s.socket.finish()
		}
		unlockStore(s.lock)
	})
}
