// Package bus is the NATS server that a device or a hub embeds. It has two
// accounts that share nothing: one for JetStream, which only this process joins,
// and one in which each admitted key has the subjects of its own conversations.
package bus

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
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
	StoreAccount = "store"
	CallsAccount = "calls"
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
	storeDir string
	log      *natsLog
	nats     *server.Server
	lock     *os.File
	door     *door
	socket   *socket
	closed   sync.Once
}

// Start locks the store, recovers its streams and listens. A login waits until
// channel.Serve has been called, so a device that is starting refuses nobody.
func Start(config Config) (*Server, error) {
	s, err := Embed(config.StoreDir, config.admit, config.Log, config.configure)
	if err != nil || config.Socket == "" {
		return s, err
	}
	if s.socket, err = listenSocket(config.Socket, s.Pipe); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (config Config) admit(_ context.Context, login identity.Key) (Access, error) {
	if config.Admit == nil || !config.Admit(login) {
		return Access{}, ErrNotAdmitted
	}
	return Access{Reach: []identity.Key{config.Device}}, nil
}

func (config Config) configure(options *server.Options) (err error) {
	options.ServerName = NamePrefix + config.Device.Fingerprint()
	options.MaxConn, options.MaxPending, options.PingInterval = MaxConnections, maxUnreadBytes, pingInterval
	options.MaxSubs = MaxConnections + 1 // the device has one for each conversation, and one for hellos
	if options.DontListen = config.Listen == ""; !options.DontListen {
		options.Host, options.Port, err = ListenAddress(config.Listen)
	}
	return err
}

// Fatal is the error that has stopped the server from listening, if any.
func (s *Server) Fatal() error {
	if message := s.log.fatal.Load(); message != nil {
		return errors.New(*message)
	}
	return nil
}

// Addr is the TCP address that the server listens on, or "".
func (s *Server) Addr() string {
	if addr := s.nats.Addr(); addr != nil {
		return addr.String()
	}
	return ""
}

// StoreDir is the folder that holds the streams.
func (s *Server) StoreDir() string { return s.storeDir }

// Pipe returns a connection from within this process. It must log in like any other.
func (s *Server) Pipe() (net.Conn, error) { return s.nats.InProcessConn() }

// JoinStore connects this process to the account that holds JetStream.
func (s *Server) JoinStore() (*nats.Conn, error) { return s.Joiner(StoreAccount)() }

// JoinCalls connects this process, as the device, to the callers' account.
func (s *Server) JoinCalls() (*nats.Conn, error) { return s.Joiner(CallsAccount)() }

// Joiner returns what connects this process to an account. Its options override the usual ones.
func (s *Server) Joiner(account string) func(...nats.Option) (*nats.Conn, error) {
	return func(options ...nats.Option) (*nats.Conn, error) {
		return nats.Connect("", append([]nats.Option{
			nats.InProcessServer(s.nats), nats.UserInfo(account, s.door.password),
			nats.Timeout(LoginTimeout), nats.MaxReconnects(-1), nats.ReconnectWait(rejoinWait), WriteThrough(),
			nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
				s.log.to.Debug("nats client", "account", account, "error", err)
			}),
		}, options...)...)
	}
}

// WriteThrough makes a publish write at once, and not by way of another goroutine.
func WriteThrough() nats.Option { return nats.WriteBufferSize(1) }

// SetServing says whether the device is there to answer callers. Once it has
// been and no longer is, new connections are dropped.
func (s *Server) SetServing(serving bool) { s.door.setServing(serving) }

// Disconnect drops a login key's connections. Admit must already refuse it.
func (s *Server) Disconnect(login identity.Key) { s.door.disconnect(login) }

// AskClientsToMove tells every outside client that another node would serve it better.
func (s *Server) AskClientsToMove() {
	for _, id := range s.door.admitted() {
		_ = s.nats.LDMClientByID(id) // it fails only if the connection has gone
	}
}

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
		UnlockStore(s.lock)
	})
}
