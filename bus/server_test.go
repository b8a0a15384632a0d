package bus

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"qalsh/events/identity"
)

const patience = 30 * time.Second

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serving starts a server on loopback that admits these keys.
func serving(t *testing.T, admitted ...*identity.Secret) *Server {
	s, err := Start(Config{StoreDir: t.TempDir(), Listen: "127.0.0.1:0", Admit: func(login identity.Key) bool {
		for _, secret := range admitted {
			if secret.LoginKey() == login {
				return true
			}
		}
		return false
	}})
	must(t, err)
	t.Cleanup(s.Close)
	s.SetServing(true)
	return s
}

func as(key identity.Key, sign func([]byte) []byte) nats.Option {
	nkey, _ := nkeys.Encode(nkeys.PrefixByteUser, key[:])
	return nats.Nkey(string(nkey), func(nonce []byte) ([]byte, error) { return sign(nonce), nil })
}

func connect(t *testing.T, s *Server, options ...nats.Option) (*nats.Conn, error) {
	conn, err := nats.Connect(s.Addr(), append(options, nats.NoReconnect(), nats.Timeout(patience))...)
	if err == nil {
		t.Cleanup(conn.Close)
	}
	return conn, err
}

func TestTheStoreIsLocked(t *testing.T) {
	config := Config{StoreDir: t.TempDir()}
	first, err := Start(config)
	must(t, err)
	if _, err := Start(config); !errors.Is(err, ErrLocked) || !Locked(config.StoreDir) {
		t.Fatalf("a second server: %v", err)
	}
	if first.Addr() != "" {
		t.Fatalf("it listens on %s unasked", first.Addr())
	}
	if !first.nats.JetStreamConfig().SyncAlways {
		t.Fatal("writes are not synced")
	}
	first.Close()
	if Locked(config.StoreDir) {
		t.Fatal("the lock outlasts its server")
	}
	second, err := Start(config)
	must(t, err)
	second.Close()
}

func TestABadAddressIsNamedAndFreesTheStore(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	dir := t.TempDir()
	for address, words := range map[string]string{taken.Addr().String(): "already in use", "8830": "HOST:PORT", "127.0.0.1:99999": "HOST:PORT"} {
		if _, err := Start(Config{StoreDir: dir, Listen: address}); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s: %v", address, err)
		}
	}
}

func TestTheSocketIsPrivateAtAnyPathLength(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("long", 50))
	path := filepath.Join(dir, "socket")
	must(t, os.Mkdir(dir, 0o700))
	must(t, os.WriteFile(path, nil, 0o600)) // as a crash leaves it
	s, err := Start(Config{StoreDir: dir, Socket: path})
	must(t, err)
	defer s.Close()
	if info, err := os.Stat(path); err != nil || info.Mode() != fs.ModeSocket|0o600 {
		t.Fatalf("the socket is %v, %v", info, err)
	}
	conn, err := DialSocket(t.Context(), path)
	must(t, err)
	defer conn.Close()
	greeting := make([]byte, 4)
	if _, err := conn.Read(greeting); err != nil || string(greeting) != "INFO" {
		t.Fatalf("read %q, %v", greeting, err)
	}
	s.Close()
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("after Close: %v", err)
	}
}

func TestOnlyAnAdmittedKeyThatSignsTheNonceLogsIn(t *testing.T) {
	agent, stranger := identity.NewSecret(), identity.NewSecret()
	s := serving(t, agent)
	for name, claim := range map[string]nats.Option{
		"no key":              nats.Name("nobody"),
		"an unknown key":      as(stranger.LoginKey(), stranger.SignLogin),
		"another's signature": as(agent.LoginKey(), stranger.SignLogin),
		"an old signature":    as(agent.LoginKey(), func([]byte) []byte { return agent.SignLogin([]byte("earlier")) }),
		"the store's name":    nats.UserInfo(StoreAccount, ""),
	} {
		if _, err := connect(t, s, claim); !errors.Is(err, nats.ErrAuthorization) {
			t.Errorf("%s: %v", name, err)
		}
	}
	_, err := connect(t, s, as(agent.LoginKey(), agent.SignLogin))
	must(t, err)
}

func TestAKeyReachesOnlyItsOwnSubjects(t *testing.T) {
	agent, other := identity.NewSecret(), identity.NewSecret()
	s := serving(t, agent, other)
	own, others := NewRoute(identity.Key{}, agent.LoginKey(), "A"), NewRoute(identity.Key{}, other.LoginKey(), "A")
	device, err := s.JoinCalls()
	must(t, err)
	defer device.Close()
	heard, err := device.SubscribeSync(">")
	must(t, errors.Join(err, device.Flush()))

	denials := make(chan error, 1)
	conn, err := connect(t, s, as(agent.LoginKey(), agent.SignLogin),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { denials <- err }))
	must(t, err)
	wantDenied := func(subject string, err error) {
		t.Helper()
		select {
		case err = <-denials:
		case <-time.After(patience):
		}
		if !errors.Is(err, nats.ErrPermissionViolation) {
			t.Fatalf("%s: %v", subject, err)
		}
	}
	for _, subject := range []string{
		others.Subject(Hello), others.Subject(Up), others.Subject(Down), own.Subject(Down), "qalsh.*.*.*.up",
		"$JS.API.STREAM.DELETE.execlog-1", "$JS.API.INFO", "journal.execlog.1", "$SYS.REQ.SERVER.PING", "_INBOX.x",
	} {
		wantDenied(subject, conn.Publish(subject, nil))
	}
	for _, subject := range []string{others.Subject(Down), own.Subject(Up), "qalsh.*.*.*.down", ">", "$JS.>", "journal.>", "_INBOX.>"} {
		_, err := conn.SubscribeSync(subject)
		wantDenied(subject, err)
	}
	// The server must not write a trace on a caller's behalf where the caller may not.
	must(t, conn.PublishMsg(&nats.Msg{Subject: own.Subject(Hello), Header: nats.Header{"Nats-Trace-Dest": {others.Subject(Up)}}}))
	must(t, conn.Publish(own.Subject(Up), nil))
	for wait := patience; ; {
		message, err := heard.NextMsg(wait)
		if err != nil && wait != patience {
			break
		}
		must(t, err)
		if route, _ := RouteOf(message.Subject); route != own {
			t.Fatalf("the device heard %s", message.Subject)
		}
		wait = 50 * time.Millisecond
	}
	if s.door.calls.JetStreamEnabled() {
		t.Fatal("the callers' account has JetStream")
	}
}

func TestConnectionsAreBoundedForEachKey(t *testing.T) {
	agent, other := identity.NewSecret(), identity.NewSecret()
	s := serving(t, agent, other)
	login := as(agent.LoginKey(), agent.SignLogin)
	for range MaxConnectionsPerKey {
		_, err := connect(t, s, login)
		must(t, err)
	}
	if _, err := connect(t, s, login); err == nil || errors.Is(err, nats.ErrAuthorization) {
		t.Fatalf("one too many: %v", err)
	}
	_, err := connect(t, s, as(other.LoginKey(), other.SignLogin))
	must(t, err)
	s.Disconnect(agent.LoginKey())
	_, err = connect(t, s, login)
	must(t, err)
}
